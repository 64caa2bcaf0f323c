#include "ir/model_builder.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/ops/reduction.h"

namespace pipefit {

Dim ModelBuilder::dimension(const Dimension& dimension) {
  if (training_) model_.dimensions.push_back(dimension);
  return Dim::symbol(dimension.name);
}

Tensor ModelBuilder::declare(Role role, const std::string& name, TensorType type) {
  if (training_) return tensor(sources_[name] = source(role, name, std::move(type)).id());
  const auto found = sources_.find(name);
  if (found == sources_.end() || graph().value(found->second).type != type) {
    fail("evaluation needs '{}' as {}, which training did not declare", name, type.text());
  }
  return tensor(found->second);
}

Tensor ModelBuilder::input(const std::string& name, DType dtype, Shape example, Input about) {
  example.insert(example.begin(), Dim::symbol(kBatch));
  const Tensor result = declare(Role::kInput, name, {dtype, std::move(example)});
  about.value = result.id();
  if (training_) model_.inputs.push_back(std::move(about));
  return result;
}

Tensor ModelBuilder::add_weight(const std::string& name, TensorType type, Weight about) {
  const Tensor result = declare(Role::kWeight, name, std::move(type));
  about.value = result.id();
  if (training_) model_.weights.push_back(std::move(about));
  return result;
}

Tensor ModelBuilder::weight(const std::string& name, Shape shape, Initializer initializer) {
  return add_weight(name, {dtype_, std::move(shape)}, {.initializer = std::move(initializer)});
}

Tensor ModelBuilder::buffer(const std::string& name, Shape shape, double initial) {
  return add_weight(name, {dtype_, std::move(shape)},
                    {.initializer = Initializer::constant(initial),
                     .trainable = false,
                     .kind = Weight::Kind::kBuffer});
}

void ModelBuilder::step_counter(const std::string& name) {
  add_weight(name, {DType::kInt64, {}},
             {.trainable = false, .kind = Weight::Kind::kBuffer, .increment = 1});
}

Tensor ModelBuilder::tie(Tensor weight, std::string alias) {
  const auto found = std::ranges::find(model_.weights, weight.id(), &Weight::value);
  if (found == model_.weights.end()) reject("'{}' can only be tied to a weight", alias);
  if (training_) found->aliases.push_back(std::move(alias));
  return weight;
}

void ModelBuilder::running_average(const std::string& name, Tensor sum, double initial,
                                   double momentum) {
  if (!training_) fail("evaluation cannot update '{}'", name);
  model_.averages.push_back({buffer(name, sum.shape(), initial).id(), sum.id(), momentum});
}

void ModelBuilder::add_mean_loss(Tensor losses, Tensor counts, double weight) {
  std::vector<LossTerm>& terms = training_ ? model_.loss : model_.evaluation.loss;
  terms.push_back({sum_all(losses).id(), sum_all(counts).id(), weight});
}

void ModelBuilder::predict(Tensor logits, Tensor targets) {
  if (training_) return;
  model_.evaluation.logits = logits.id();
  model_.evaluation.targets = targets.id();
}

}  // namespace pipefit
