#include "ir/model.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/ops/reduction.h"

namespace pipefit {

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Weight& weight : weights) {
    if (weight.kind != Weight::Kind::kParameter) continue;
    count = checked_add(count, element_count(graph.value(weight.value).type.shape).constant());
  }
  return count;
}

bool Model::has_norm_groups() const {
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (element_count(graph.value(id).type.shape).depends_on(kNormGroup)) return true;
  }
  return false;
}

Dim ModelBuilder::dimension(const Dimension& dimension) {
  model_.dimensions.push_back(dimension);
  return Dim::symbol(dimension.name);
}

Tensor ModelBuilder::input(std::string name, DType dtype, Shape example, int64_t classes) {
  example.insert(example.begin(), Dim::symbol(kBatch));
  const Tensor result = source(Role::kInput, std::move(name), {dtype, std::move(example)});
  model_.inputs.push_back({result.id(), classes});
  return result;
}

Tensor ModelBuilder::weight(std::string name, Shape shape, Initializer initializer) {
  const Tensor result = source(Role::kWeight, std::move(name), {dtype_, std::move(shape)});
  model_.weights.push_back({result.id(), initializer});
  return result;
}

Tensor ModelBuilder::tie(Tensor weight, std::string alias) {
  const auto found = std::ranges::find(model_.weights, weight.id(), &Weight::value);
  if (found == model_.weights.end()) reject("'{}' can only be tied to a weight", alias);
  found->aliases.push_back(std::move(alias));
  return weight;
}

void ModelBuilder::running_average(std::string name, Tensor sum, double initial, double momentum) {
  const Tensor average = weight(std::move(name), sum.shape(), Initializer::constant(initial));
  model_.weights.back().trainable = false;
  model_.weights.back().kind = Weight::Kind::kBuffer;
  model_.averages.push_back({average.id(), sum.id(), momentum});
}

void ModelBuilder::add_mean_loss(Tensor losses, Tensor counts, double weight) {
  model_.loss.push_back({sum_all(losses).id(), sum_all(counts).id(), weight});
}

}  // namespace pipefit
