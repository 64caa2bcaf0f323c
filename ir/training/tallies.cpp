// What an evaluation adds up.

#include <algorithm>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "ir/training/draft.h"

namespace pipefit::training {
namespace {

// How many targets have the largest logit, and how many lie within the classes.
std::pair<Tensor, Tensor> count_targets(Draft& draft, Tensor logits, Tensor targets) {
  Builder& builder = draft.builder;
  const std::optional<int64_t>& predicted = draft.predicted_classes;
  const Tensor best = predicted ? logits : argmax(logits, logits.axis(-1), logits.rank());
  const Dim count = predicted ? *predicted : logits.size(-1);
  const Tensor classes = count.is_constant()
                             ? fill(builder, {DType::kInt64, {}}, count.constant())
                             : reshape(slice(iota(builder, count + 1), 0, count, 1), {});
  const auto how_many = [&](Tensor truths) { return sum_all(cast(truths, draft.dtype)); };
  const Tensor negative = less(targets, constant_like(targets, 0));
  return {how_many(equal(best, targets)),
          how_many(where(negative, constant_like(negative, 0), less(targets, classes)))};
}

bool shares_nodes_with_training(const Draft& draft, const std::vector<ValueId>& results) {
  const std::vector<bool> needed = draft.model.graph.nodes_needed_for(results);
  for (size_t id = 0; id < std::min(needed.size(), draft.training.phases.size()); ++id) {
    if (needed[id] && draft.training.phases[id] != Phase::kUnused) return true;
  }
  return false;
}

}  // namespace

void add_evaluation(Draft& draft, Phase phase) {
  const Evaluation& evaluation = draft.model.evaluation;
  std::vector<ValueId> results;
  for (const LossTerm& term : evaluation.loss)
    results.insert(results.end(), {term.sum, term.count == kNone ? term.sum : term.count});
  const auto first_output = std::ssize(results);
  results.insert(results.end(), evaluation.outputs.begin(), evaluation.outputs.end());
  const bool has_accuracy = evaluation.logits != kNone && evaluation.targets != kNone;
  if (has_accuracy) results.insert(results.end(), {evaluation.logits, evaluation.targets});

  const Builder::Scope scope(draft.builder, {"loss", last_needed_for(draft, results)});
  if (shares_nodes_with_training(draft, results)) compute_again(draft.builder, results);
  std::vector<ValueId> parts(results.begin() + first_output,
                             results.begin() + first_output + std::ssize(evaluation.outputs));
  draft.training.evaluation_outputs = parts;
  const auto tally = [&](Tensor part) {
    draft.training.tallies.push_back(
        new_total(draft, "total of the evaluation", {draft.dtype, {}}));
    if (part)
      parts.push_back(
          contribute(draft, draft.training.tallies.back(), cast(part, draft.dtype), phase));
  };
  for (size_t i = 0; i < evaluation.loss.size(); ++i) {
    tally(draft.builder.tensor(results[2 * i]));
    tally(evaluation.loss[i].count == kNone ? Tensor() : draft.builder.tensor(results[2 * i + 1]));
  }
  const auto [correct, counted] =
      has_accuracy ? count_targets(draft, draft.builder.tensor(results.end()[-2]),
                                   draft.builder.tensor(results.back()))
                   : std::pair<Tensor, Tensor>();
  tally(correct);
  tally(counted);

  cover_new_nodes(draft);
  const std::vector<bool> needed = draft.training.graph.nodes_needed_for(parts);
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id]) draft.training.phases[id] = phase;
  }
}

}  // namespace pipefit::training
