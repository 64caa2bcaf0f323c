#pragma once

#include <vector>

#include "ir/model.h"

namespace pipefit {

inline void append_results(const std::vector<LossTerm>& loss, std::vector<ValueId>& results) {
  for (const LossTerm& term : loss) {
    results.push_back(term.sum);
    if (term.count != kNone) results.push_back(term.count);
  }
}

// The values that a step of training needs.
inline std::vector<ValueId> training_results(const Model& model) {
  std::vector<ValueId> results = model.outputs;
  append_results(model.loss, results);
  for (const RunningAverage& average : model.averages) results.push_back(average.sum);
  return results;
}

inline std::vector<ValueId> evaluation_results(const Model& model) {
  std::vector<ValueId> results = model.evaluation.outputs;
  append_results(model.evaluation.loss, results);
  for (const ValueId value : {model.evaluation.logits, model.evaluation.targets}) {
    if (value != kNone) results.push_back(value);
  }
  return results;
}

}  // namespace pipefit
