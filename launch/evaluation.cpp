#include "launch/evaluation.h"

#include <algorithm>

namespace pipefit {

EvaluationTotals& EvaluationTotals::operator+=(const EvaluationTotals& more) {
  terms.resize(std::max(terms.size(), more.terms.size()));
  for (size_t i = 0; i < more.terms.size(); ++i) {
    terms[i].sum += more.terms[i].sum;
    terms[i].count += more.terms[i].count;
  }
  correct += more.correct;
  counted += more.counted;
  examples += more.examples;
  return *this;
}

EvaluationResult result_of(const Evaluation& evaluation, const EvaluationTotals& totals) {
  EvaluationResult result{.examples = totals.examples};
  for (size_t i = 0; i < totals.terms.size(); ++i) {
    const LossTerm& term = evaluation.loss.at(i);
    const double divisor =
        term.count == kNone ? 1 : std::max(totals.terms[i].count + term.offset, term.least);
    if (divisor != 0) result.loss += term.weight * totals.terms[i].sum / divisor;
  }
  if (totals.counted > 0) result.accuracy = totals.correct / totals.counted;
  return result;
}

}  // namespace pipefit
