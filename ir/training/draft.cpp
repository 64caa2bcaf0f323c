#include "ir/training/draft.h"

#include <algorithm>
#include <unordered_map>

#include "ir/error.h"
#include "ir/op.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/view.h"

namespace pipefit::training {
namespace {

DType widest_type(const Model& model) {
  const auto is_wide = [&](ValueId id) {
    return model.graph.value(id).type.dtype == DType::kFloat64;
  };
  const bool wide = std::ranges::any_of(model.loss, is_wide, &LossTerm::sum) ||
                    std::ranges::any_of(model.evaluation.loss, is_wide, &LossTerm::sum) ||
                    std::ranges::any_of(model.weights, [&](const Weight& weight) {
                      return weight.trainable && is_wide(weight.value);
                    });
  return wide ? DType::kFloat64 : DType::kFloat32;
}

}  // namespace

Draft::Draft(const Model& source, DType precision)
    : model(source),
      dtype(widest_type(source)),
      training{source.graph, source.weights},
      builder(training.graph) {
  training.drives.resize(model.weights.size());
  training.precision = precision;
  training.mixing = model.mixing;
}

ValueId new_total(Draft& draft, std::string name, const TensorType& type) {
  return draft.builder.source(Role::kTotal, std::move(name), type).id();
}

ValueId total_of(Draft& draft, size_t weight) {
  Drive& drive = draft.training.drives[weight];
  if (drive.total == kNone) {
    const Value& value = draft.model.graph.value(draft.model.weights[weight].value);
    drive = {Drive::Kind::kGradient, new_total(draft, "gradient of " + value.name, value.type)};
  }
  return drive.total;
}

ValueId contribute(Draft& draft, ValueId total, Tensor part, Phase phase) {
  const Tensor added = copy(part);
  draft.contributions.push_back({added.value().producer, total, phase});
  return added.id();
}

NodeId last_needed_for(const Draft& draft, const std::vector<ValueId>& results) {
  NodeId last = kNone;
  for (const ValueId id : results) last = std::max(last, draft.model.graph.value(id).producer);
  if (last == kNone) reject("the loss is not computed from anything");
  return last;
}

void compute_again(Builder& builder, std::vector<ValueId>& results) {
  const std::vector<bool> needed = builder.graph().nodes_needed_for(results);
  std::unordered_map<ValueId, Tensor> again;
  const auto current = [&](ValueId id) {
    return again.contains(id) ? again[id] : builder.tensor(id);
  };
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id]) continue;
    const Node& node = builder.graph().node(id);
    const Builder::Scope scope(builder, {node.path, builder.place().origin});
    Tensors inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), current);
    const Tensors outputs = builder.apply(node.op->name, inputs, node.attributes);
    for (size_t i = 0; i < outputs.size(); ++i) again[node.outputs[i]] = outputs[i];
  }
  for (ValueId& result : results) result = current(result).id();
}

}  // namespace pipefit::training
