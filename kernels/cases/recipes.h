#pragma once

// Ways to build a case, so that each takes a line or two of the list.

#include <functional>
#include <vector>

#include "ir/ops/attention.h"
#include "ir/optimizer.h"
#include "kernels/cases/case_builder.h"

namespace pipefit::cases {

using Recipe = std::function<Tensors(CaseBuilder&)>;

// Makes a dense source of a given shape.
using Draw = std::function<Tensor(CaseBuilder&, const Shape&)>;
Tensor normal(CaseBuilder& c, const Shape& shape);
Tensor positive(CaseBuilder& c, const Shape& shape);
Tensor integers(CaseBuilder& c, const Shape& shape);  // Some are equal.
Tensor flags(CaseBuilder& c, const Shape& shape);
Tensor extremes(CaseBuilder& c, const Shape& shape);  // Zeros, huge, tiny, infinite and NaN.

// Tensors [batch, 5, 19] in every kind of layout: dense, misaligned, with gaps, permuted, and
// broadcast along each axis and along all.
Tensors in_every_layout(CaseBuilder& c, const Draw& draw);

// An element-wise function in every layout, on a scalar, on nothing, and at sizes around those of
// vectors, for each kind of source.
Recipe unary(std::function<Tensor(Tensor)> function, std::vector<Draw> draws);
Recipe binary(std::function<Tensor(Tensor, Tensor)> function, std::vector<Draw> draws);

// One output for each shape.
Recipe at_shapes(std::vector<Shape> shapes,
                 std::function<Tensor(CaseBuilder&, const Shape&)> build);

// A reduction over every run of axes, for each shape.
Recipe reduction(Tensor (*reduce)(Tensor, int, int), std::vector<Shape> shapes, Draw draw);

// [m, k] x [k, n], with each side row-major and column-major, with and without gaps and a bias.
// `leading` is empty, or the number of matrices.
Recipe matmul_layouts(Shape leading, int64_t m, int64_t k, int64_t n);

struct AttentionSizes {
  int64_t batch, queries, keys, heads, width;
};
Recipe attention_of(AttentionSizes sizes, AttentionOptions options = {}, double deviation = 1);

// Vectors of these sizes.
Recipe updates(const Optimizer& optimizer, Extents sizes);

// Adafactor on weights of these shapes. The gradients, the weights and the roots of the state are
// of about these sizes, which decide the limits that bind.
struct AdafactorScales {
  double gradient = 1, weight = 1, state = 1;
};
Recipe adafactor_updates(std::vector<Shape> shapes, AdafactorScales scales = {});

}  // namespace pipefit::cases
