#pragma once

#include <optional>
#include <vector>

#include "ir/model.h"

namespace pipefit {

// What evaluating some examples gives. The totals of several batches add up to those that one batch
// of all their examples would give.
struct EvaluationTotals {
  struct Term {
    double sum = 0, count = 0;
  };

  std::vector<Term> terms;  // As Evaluation::loss. Empty until something is added.
  double correct = 0;       // Targets whose logit is the largest.
  double counted = 0;       // Targets that lie within the classes.
  int64_t examples = 0;

  EvaluationTotals& operator+=(const EvaluationTotals& more);
};

struct EvaluationResult {
  double loss = 0;
  std::optional<double> accuracy;  // None if the model names no logits, or no target counts.
  int64_t examples = 0;
};

EvaluationResult result_of(const Evaluation& evaluation, const EvaluationTotals& totals);

}  // namespace pipefit
