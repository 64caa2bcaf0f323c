#include "ir/loss.h"

#include <cmath>

#include "ir/error.h"
#include "ir/flow/fractions.h"
#include "ir/flow/rules.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

using Kind = Flow::Kind;

// A model may hold a few constants of the other float type.
DType type_of_weights(const Graph& graph, DType otherwise) {
  double singles = 0, doubles = 0;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Value& value = graph.value(id);
    if (value.role != Role::kWeight || !is_float(value.type.dtype)) continue;
    (value.type.dtype == DType::kFloat32 ? singles : doubles) +=
        static_cast<double>(element_count(value.type.shape).constant());
  }
  if (singles == doubles) return otherwise;
  return singles > doubles ? DType::kFloat32 : DType::kFloat64;
}

std::set<ValueId> frozen_among(const std::vector<Weight>& weights) {
  std::set<ValueId> frozen;
  for (const Weight& weight : weights) {
    if (!weight.trainable) frozen.insert(weight.value);
  }
  return frozen;
}

std::string mixing_in_total(const Model& model, BatchFlow& flow, ValueId total) {
  if (flow.of(total).adds_up()) return "";
  if (flow.of(total).kind != Kind::kMixed) {
    return blame(model.graph, total, "is not a sum over the examples");
  }
  // The flow would blame the division of a mean, where the fault is what is done with the mean.
  Graph scratch = model.graph;
  Builder builder(scratch);
  BatchFlow scratch_flow(scratch);
  flow::Divisors divisors(builder, scratch_flow, frozen_among(model.weights));
  const std::string mixing = flow::expand(builder, scratch_flow, divisors, total).mixing;
  return mixing.empty() ? flow.mixing_in(total) : mixing;
}

std::string mixing_in_term(const Model& model, BatchFlow& flow, const LossTerm& term) {
  if (term.count == kNone) return mixing_in_total(model, flow, term.sum);
  // If each piece gives the same sum and count, the number of pieces cancels.
  const bool cancels = flow.of(term.sum).kind == Kind::kShared &&
                       flow.of(term.count).kind == Kind::kShared && term.offset == 0 &&
                       term.least <= 0;
  if (cancels) return "";
  const std::string mixing = mixing_in_total(model, flow, term.sum);
  return mixing.empty() ? mixing_in_total(model, flow, term.count) : mixing;
}

std::string mixing_in_accuracy(const Graph& graph, BatchFlow& flow, const Evaluation& evaluation) {
  for (const ValueId value : {evaluation.logits, evaluation.targets}) {
    if (flow.of(value).kind == Kind::kMixed) return flow.mixing_in(value);
  }
  const Flow &logits = flow.of(evaluation.logits), &targets = flow.of(evaluation.targets);
  const bool aligned =
      logits.has_examples() && targets.has_examples() &&
      flow::agreement(targets, logits,
                      graph.value(evaluation.targets).type.shape[targets.examples.axis]);
  return aligned ? "" : blame(graph, evaluation.logits, "does not give each example its logits");
}

std::string mixing_in_output(const Graph& graph, BatchFlow& flow, ValueId output) {
  if (flow.of(output).kind == Kind::kMixed) return flow.mixing_in(output);
  return flow.examples_in(output) == ExampleAxis()
             ? ""
             : blame(graph, output, "has no row for each example");
}

}  // namespace

SplitLoss split_loss(Builder& builder, Tensor loss, const std::vector<Weight>& weights) {
  if (!is_float(loss.dtype()) || element_count(loss.shape()) != 1) {
    reject("the loss must be one float, but it is {}", loss.value().type.text());
  }
  BatchFlow flow(builder.graph());
  flow::Divisors divisors(builder, flow, frozen_among(weights));
  flow::Expansion expansion = flow::expand(builder, flow, divisors, loss.id());
  for (const flow::Fraction& part : expansion.fractions) {
    if (part.divisor.count == kNone || flow.of(part.numerator.id()).adds_up()) continue;
    expansion.mixing =
        blame(builder.graph(), loss.id(), "divides what all examples share by a count of them");
  }
  if (!expansion.mixing.empty()) expansion.fractions = {{loss}};

  const DType dtype = type_of_weights(builder.graph(), loss.dtype());
  const auto scalar = [&](ValueId id) { return reshape(cast(builder.tensor(id), dtype), {}); };
  SplitLoss split{.mixing = expansion.mixing};
  for (const flow::Fraction& part : expansion.fractions) {
    Tensor sum = scalar(part.numerator.id());
    flow::Divisor divisor = part.divisor;
    if (!flow.of(sum.id()).adds_up()) {
      // Each example bears the whole value, and their mean is taken.
      divisor = divisors.of_size(Dim::symbol(kBatch));
      sum = sum * scalar(divisor.count);
    }
    split.terms.push_back({sum.id(), divisor.count == kNone ? kNone : scalar(divisor.count).id(),
                           part.weight, divisor.offset, divisor.least});
  }
  return split;
}

std::string find_mixing(const Model& model) {
  const Graph& graph = model.graph;
  BatchFlow flow(graph);
  std::string mixing;
  for (const auto* terms : {&model.loss, &model.evaluation.loss}) {
    for (const LossTerm& term : *terms) {
      if (mixing.empty()) mixing = mixing_in_term(model, flow, term);
    }
  }
  for (const auto* outputs : {&model.outputs, &model.evaluation.outputs}) {
    for (const ValueId output : *outputs) {
      if (mixing.empty()) mixing = mixing_in_output(graph, flow, output);
    }
  }
  for (const RunningAverage& average : model.averages) {
    if (mixing.empty()) mixing = mixing_in_total(model, flow, average.sum);
  }
  if (mixing.empty() && model.evaluation.logits != kNone) {
    mixing = mixing_in_accuracy(graph, flow, model.evaluation);
  }
  return mixing;
}

Tensor share_of(Builder& builder, DType dtype, const LossTerm& term, Tensor count) {
  const Tensor weight = fill(builder, {dtype, {}}, term.weight);
  if (!count) return weight;
  Tensor divisor = count + term.offset;
  if (std::isfinite(term.least)) {
    const Tensor least = constant_like(count, term.least);
    divisor = where(less(divisor, least), least, divisor);
  }
  const Tensor zero = constant_like(count, 0);
  return where(equal(divisor, zero), zero, weight / divisor);
}

}  // namespace pipefit
