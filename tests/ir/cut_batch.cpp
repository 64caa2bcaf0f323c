#include "tests/ir/cut_batch.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "ir/random.h"
#include "kernels/reference/kernels.h"

namespace pipefit {

CutBatch::CutBatch() {
  x = builder.source(Role::kInput, "x", {DType::kFloat64, {batch, length, kWidth}});
  mask = builder.source(Role::kInput, "mask", {DType::kFloat64, {batch, length}});
  labels = builder.source(Role::kInput, "labels", {DType::kInt64, {batch, length}});
  w = builder.source(Role::kWeight, "w", {DType::kFloat64, {kWidth, kWidth}});
  gain = builder.source(Role::kWeight, "gain", {DType::kFloat64, {kWidth}});
  builder.random_state();
  h = tanh(linear(x, w));
}

Tensor CutBatch::size(const Dim& dim) { return size_scalar(builder, DType::kFloat64, dim); }

Tensor CutBatch::mean(Tensor t, int begin, int end) {
  const Tensor count = size(element_count(std::span(t.shape()).subspan(begin, end - begin)));
  return sum(t, begin, end) / count;
}

Tensor CutBatch::at_least(Tensor t, double least) {
  Attributes bounds;
  bounds.set_real("low", least).set_real("high", HUGE_VAL).set_dim("closed", 1);
  return apply("clamp", {t}, bounds);
}

Tensor CutBatch::stack(Tensors scalars) {
  for (Tensor& scalar : scalars) scalar = unsqueeze(scalar, 0);
  return concat(scalars, 0);
}

Bindings CutBatch::sizes(Piece piece) {
  return {{kBatch, piece.examples}, {"length", kLength}, {kNormGroup, 2}};
}

std::vector<HostTensor> CutBatch::run(const std::vector<ValueId>& results, Piece piece) const {
  Sources sources;
  for (ValueId id = 0; graph.value(id).producer == kNone; ++id) {
    const Value& value = graph.value(id);
    HostTensor tensor(value.type.dtype, evaluate(value.type.shape, sizes(piece)));
    const int64_t first =
        value.role == Role::kInput ? piece.first * tensor.count() / piece.examples : 0;
    for (int64_t i = 0; i < tensor.count(); ++i) {
      const auto draw = static_cast<int>(fold_key(fold_key(0, id), first + i) % 1000);
      tensor.set(i, id == mask.id()     ? draw % 3 > 0 && first + i < (kExamples - 1) * kLength
                    : id == labels.id() ? draw % (kWidth + 1) - 1
                                        : draw / 500.0 - 1);
    }
    if (value.name == kRandomStateInput) {
      tensor = HostTensor(DType::kInt64, {3}, {5, 1, static_cast<double>(piece.first)});
    }
    sources.emplace(id, std::move(tensor));
  }
  return interpret(graph, sources, results, reference_kernels(), sizes(piece));
}

double CutBatch::total(const SplitLoss& loss) const {
  const auto total_of = [&](ValueId id) {
    if (!loss.mixing.empty()) return run({id}, kWhole)[0][0];
    double sum = 0;
    for (const Piece piece : kPieces) sum += run({id}, piece)[0][0];
    return sum;
  };
  double result = 0;
  for (const LossTerm& term : loss.terms) {
    const double divisor =
        term.count == kNone ? 1 : std::max(total_of(term.count) + term.offset, term.least);
    if (divisor != 0) result += term.weight * total_of(term.sum) / divisor;
  }
  return result;
}

}  // namespace pipefit
