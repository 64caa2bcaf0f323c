// What a training step adds to the forward pass.

#include <algorithm>

#include "ir/autodiff.h"
#include "ir/error.h"
#include "ir/loss.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/program.h"
#include "ir/training/draft.h"

namespace pipefit::training {
namespace {

// Counts are totalled before the forward pass, so they get nodes of their own. Returns the total
// for each term, or none.
Tensors add_counts(Draft& draft) {
  Tensors totals;
  for (const LossTerm& term : draft.model.loss) {
    Tensor& total = totals.emplace_back();
    if (term.count == kNone) continue;
    total = draft.builder.tensor(new_total(draft, "count of the loss", {draft.dtype, {}}));
    draft.training.counts.push_back(total.id());
    std::vector<ValueId> count = {term.count};
    compute_again(draft.builder, count);
    contribute(draft, total.id(), cast(draft.builder.tensor(count[0]), draft.dtype), Phase::kCount);
  }
  return totals;
}

std::vector<Seed> add_loss(Draft& draft, const Tensors& counts) {
  draft.training.loss = new_total(draft, "loss", {draft.dtype, {}});
  const Tensor scale = draft.training.scales_loss()
                           ? draft.builder.source(Role::kInput, kLossScalePort, {draft.dtype, {}})
                           : Tensor();
  std::vector<Seed> seeds;
  for (size_t i = 0; i < draft.model.loss.size(); ++i) {
    const Tensor sum = draft.builder.tensor(draft.model.loss[i].sum);
    const Tensor share = share_of(draft.builder, draft.dtype, draft.model.loss[i], counts[i]);
    contribute(draft, draft.training.loss, cast(sum, draft.dtype) * share, Phase::kInputGradient);
    seeds.push_back({sum, cast(scale ? share * scale : share, sum.dtype())});
  }
  draft.training.outputs = draft.model.outputs;
  for (size_t i = 0; i < draft.model.outputs.size(); ++i) {
    const Tensor output = draft.builder.tensor(draft.model.outputs[i]);
    if (!is_float(output.dtype())) continue;
    const Tensor given = draft.builder.source(Role::kInput, gradient_port(i), output.value().type);
    seeds.push_back({output, scale ? given * cast(scale, given.dtype()) : given});
  }
  if (seeds.empty()) reject("none of the model's outputs is a float");
  return seeds;
}

void add_gradients(Draft& draft, const std::vector<Seed>& seeds) {
  Tensors leaves;
  std::vector<size_t> weight_of_leaf;
  for (size_t i = 0; i < draft.model.weights.size(); ++i) {
    if (!draft.model.weights[i].trainable) continue;
    leaves.push_back(draft.builder.tensor(draft.model.weights[i].value));
    weight_of_leaf.push_back(i);
  }
  const auto deliver = [&](size_t leaf, Tensor part) {
    contribute(draft, total_of(draft, weight_of_leaf[leaf]), part, Phase::kWeightGradient);
  };
  backpropagate(seeds, leaves, deliver, draft.detours);
  if (std::ranges::count(draft.training.drives, Drive::Kind::kGradient, &Drive::kind) == 0) {
    reject("the loss depends on no weight that can be trained");
  }
}

// Nothing reads a node that adds to a total, so recomputation never runs it a second time.
void add_averages(Draft& draft, NodeId last) {
  for (const RunningAverage& average : draft.model.averages) {
    const auto index = std::ranges::find(draft.model.weights, average.weight, &Weight::value) -
                       draft.model.weights.begin();
    const Value& weight = draft.model.graph.value(average.weight);
    const Value& sum = draft.model.graph.value(average.sum);
    Drive& drive = draft.training.drives.at(index);
    if (drive.kind != Drive::Kind::kNothing)
      reject("the running average {} is also trained, or follows two sums", weight.name);
    if (!is_float(weight.type.dtype) ||
        element_count(sum.type.shape) != element_count(weight.type.shape)) {
      reject("the running average {} is {}, so it cannot follow {}", weight.name,
             weight.type.text(), sum.type.text());
    }
    const NodeId anchor = sum.producer == kNone ? last : sum.producer;
    const Builder::Scope scope(draft.builder, {draft.model.graph.node(anchor).path, anchor});
    drive = {Drive::Kind::kAverage, new_total(draft, "sum for " + weight.name, weight.type),
             average.momentum};
    contribute(draft, drive.total, cast(draft.builder.tensor(average.sum), weight.type.dtype),
               Phase::kForward);
  }
}

}  // namespace

void add_training(Draft& draft) {
  std::vector<ValueId> sums = draft.model.outputs;
  sums.reserve(sums.size() + draft.model.loss.size() + draft.model.averages.size());
  for (const LossTerm& term : draft.model.loss) sums.push_back(term.sum);
  for (const RunningAverage& average : draft.model.averages) sums.push_back(average.sum);
  const NodeId last = last_needed_for(draft, sums);

  const Builder::Scope scope(draft.builder, {"loss", last});
  const Tensors counts = add_counts(draft);
  const NodeId first_backward = draft.training.graph.node_count();
  add_gradients(draft, add_loss(draft, counts));
  add_averages(draft, last);
  assign_phases(draft, first_backward);
}

}  // namespace pipefit::training
