// These have no leaves, since a graph is differentiated before it is narrowed, and none in float64.

#include <algorithm>

#include "ir/ops/fused.h"
#include "ir/ops/view.h"
#include "ir/ops/window.h"
#include "kernels/cases/fused_cases.h"

namespace pipefit::cases {
namespace {

Tensors products(CaseBuilder& c, DType half) {
  const auto draw = [&](Shape shape, bool is_transposed) {
    if (is_transposed) std::swap(shape.end()[-2], shape.back());
    const Tensor x = c.apply_one("fused", {c.uniform(shape)}, conversion_to(half));
    return is_transposed ? transpose(x) : x;
  };
  Tensors outputs;
  const auto add = [&](const Shape& a, const Shape& b, int way) {
    const Tensor left = draw(a, way % 2 == 1), right = draw(b, way / 2 % 2 == 1);
    const Tensor bias = way % 3 == 0 ? c.uniform({b.back()}) : Tensor();
    outputs.push_back(c.apply_one("matmul", {left, right, bias}));
    outputs.push_back(
        c.apply_one("matmul", {left, right, bias}, Attributes().set_dtype("dtype", half)));
  };
  for (int way = 0; way < 4; ++way) {
    add({13, 17}, {17, 19}, way);
    add({3, 5, 7}, {3, 7, 6}, way);
    add({1, 9}, {9, 1}, way);
  }
  add({3, 0}, {0, 4}, 0);
  add({150, 70}, {70, 260}, 3);
  add({9, 2051}, {2051, 35}, 2);
  return outputs;
}

Tensors convolutions(CaseBuilder& c, DType half) {
  Attributes attributes = Window{.size = {3, 3}, .padding = {1, 1}}.attributes();
  attributes.set_dim("groups", 1).set_dtype(kFactorType, half);
  const Tensor x = c.uniform({2, 8, 7, 9}), weight = c.uniform({16, 8, 3, 3});
  const Tensor y = c.apply_one("conv2d", {x, weight}, attributes);
  const Tensor dweight = c.apply_one("conv2d_weight_backward", {y, x}, attributes);
  return {dweight,
          c.apply_one("conv2d_backward", {y, weight}, attributes.set_dims("shape", x.shape()))};
}

// Not all of the larger batch fits the workspace at once.
Tensors attentions(CaseBuilder& c, DType half) {
  Tensors outputs;
  const auto add = [&](int64_t batch, int64_t queries, int64_t keys, int64_t width, bool causal) {
    Attributes attributes;
    attributes.set_real("scale", 0.3).set_real("rate", 0).set_dtype(kFactorType, half);
    attributes.set_dim("causal", causal ? 1 : 0).set_dim("biased", 0).set_dim("stream", 0);
    const Tensor q = c.uniform({batch, queries, 2, width});
    const Tensors kv = split(c.uniform({batch, keys, 4, width}), 2, {2, 2});
    const Tensors y = c.apply("attention", {q, kv[0], kv[1]}, attributes);
    const Tensor dy = c.uniform(q.shape());
    std::ranges::copy(
        c.apply("attention_backward", {dy, q, kv[0], kv[1], y[0], y[1], y[2]}, attributes),
        std::back_inserter(outputs));
  };
  add(2, 9, 21, 8, false);
  add(1, 21, 9, 16, true);
  add(4, 48, 48, 96, true);
  add(1, 5, 5, 3, true);
  return outputs;
}

}  // namespace

std::vector<OpCase> half_cases() {
  std::vector<OpCase> list;
  for (const DType half : {DType::kBFloat16, DType::kFloat16}) {
    const auto add = [&](const std::string& op, Tensors (*build)(CaseBuilder&, DType)) {
      const auto in_float32 = [=](CaseBuilder& c) {
        return c.dtype() == DType::kFloat32 ? build(c, half) : Tensors();
      };
      list.push_back({op + "_" + std::string(short_name_of(half)), in_float32, half});
    };
    add("matmul", products);
    add("conv2d", convolutions);
    add("attention", attentions);
  }
  return list;
}

}  // namespace pipefit::cases
