#pragma once

// A float64 graph that can be run on a whole batch, and on uneven pieces of it.

#include <string_view>
#include <vector>

#include "ir/loss.h"
#include "kernels/interpreter.h"

namespace pipefit {

struct CutBatch {
  static constexpr int64_t kExamples = 7, kLength = 3, kWidth = 4;

  struct Piece {
    int64_t first, examples;
  };
  static constexpr Piece kWhole = {0, kExamples};
  static constexpr Piece kPieces[] = {{0, 2}, {2, 4}, {6, 1}};  // Norm groups are of 2.

  CutBatch();

  Tensor apply(std::string_view op, const Tensors& inputs, const Attributes& attributes = {}) {
    return builder.apply_one(op, inputs, attributes);
  }
  Tensor size(const Dim& dim);
  Tensor mean(Tensor t, int begin, int end);
  Tensor mean(Tensor t) { return mean(t, 0, t.rank()); }
  Tensor at_least(Tensor t, double least);
  Tensor stack(Tensors scalars);

  static Bindings sizes(Piece piece);
  std::vector<HostTensor> run(const std::vector<ValueId>& results, Piece piece) const;

  // As the trainer totals them: over the pieces, or over the whole batch if there is mixing.
  double total(const SplitLoss& loss) const;

  Graph graph;
  Builder builder{graph};
  const Dim batch = Dim::symbol(kBatch), length = Dim::symbol("length");

  Tensor x;       // [batch, length, width]
  Tensor mask;    // [batch, length]: zeros and ones, and only zeros in the last piece.
  Tensor labels;  // int64 [batch, length], from -1 to width - 1.
  Tensor w;       // A weight [width, width].
  Tensor gain;    // A weight [width].
  Tensor h;       // [batch, length, width], from x and w.
};

}  // namespace pipefit
