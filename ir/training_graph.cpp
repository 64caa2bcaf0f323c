#include "ir/training_graph.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/training/draft.h"
#include "ir/training/precision.h"

namespace pipefit {
namespace {

using training::Draft;

void check_terms(const Graph& graph, const std::vector<LossTerm>& terms) {
  for (const LossTerm& term : terms) {
    for (const ValueId id : {term.sum, term.count == kNone ? term.sum : term.count}) {
      const TensorType& type = graph.value(id).type;
      if (!is_float(type.dtype) || !type.shape.empty())
        reject("the sums and counts of the loss must be float scalars, not {}", type.text());
    }
  }
}

void check_outputs(const Graph& graph, const std::vector<ValueId>& outputs) {
  for (const ValueId id : outputs) {
    const Value& value = graph.value(id);
    if (value.producer == kNone || value.layout.storage != id || value.type.shape.empty() ||
        value.type.shape[0] != Dim::symbol(kBatch)) {
      reject("an output must be the result of a kernel, with the batch first, but {} is not",
             graph.describe(id));
    }
  }
}

// A count may read frozen weights, such as those of the classes, since they take no gradient.
void check_counts(const Model& model) {
  const Graph& graph = model.graph;
  std::vector<bool> trained(graph.value_count());
  for (const Weight& weight : model.weights) trained[weight.value] = weight.trainable;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Value& value = graph.value(id);
    const auto is_trained = [&](ValueId input) -> bool { return trained[input]; };
    if (value.producer != kNone)
      trained[id] = std::ranges::any_of(graph.node(value.producer).inputs, is_trained);
    if (!is_float(value.type.dtype)) trained[id] = false;
  }
  for (const LossTerm& term : model.loss) {
    if (term.count != kNone && trained[term.count])
      reject("the loss is divided by {}, which depends on weights", graph.describe(term.count));
  }
}

void describe_sizes(Draft& draft) {
  const Graph& graph = draft.training.graph;
  draft.training.conditions = draft.model.conditions;
  for (const Dimension& dimension : draft.model.dimensions) {
    draft.training.conditions.push_back(
        {Condition::Kind::kNotNegative, Dim::symbol(dimension.name) - dimension.smallest});
  }
  std::set<std::string> seen;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (draft.training.phases[id] == Phase::kUnused || is_backward(draft.training.phases[id]))
      continue;
    for (const ValueId output : graph.node(id).outputs) {
      for (const Dim& size : graph.value(output).type.shape) {
        if (size.is_constant() || !seen.insert(size.text()).second) continue;
        draft.training.uses_norm_groups |= size.depends_on(kNormGroup);
        draft.training.conditions.push_back({Condition::Kind::kNotNegative, size});
      }
    }
  }
}

TrainingGraph finish(Draft& draft) {
  TrainingGraph::Results& results = draft.training.results;
  if (draft.training.trains()) results = {draft.model.loss, draft.model.averages};
  if (!draft.training.tallies.empty()) results.evaluation = draft.model.evaluation;
  describe_sizes(draft);
  accumulate_in_producers(draft);
  narrow(draft.training);
  return std::move(draft.training);
}

}  // namespace

TrainingGraph differentiate(const Model& model, DType precision) {
  if (model.loss.empty() && model.outputs.empty()) reject("the model has no loss");
  check_outputs(model.graph, model.outputs);
  check_outputs(model.graph, model.evaluation.outputs);
  check_terms(model.graph, model.loss);
  check_counts(model);
  check_terms(model.graph, model.evaluation.loss);
  Draft draft(model, precision);
  add_training(draft);
  if (model.evaluation.exists()) add_evaluation(draft, Phase::kEvaluation);
  return finish(draft);
}

TrainingGraph evaluation_only(const Model& model, DType precision) {
  if (model.evaluation.loss.empty())
    reject("{} has no evaluation graph, so it cannot be evaluated.", model.name);
  check_terms(model.graph, model.evaluation.loss);
  Draft draft(model, precision);
  add_evaluation(draft, Phase::kForward);
  return finish(draft);
}

}  // namespace pipefit
