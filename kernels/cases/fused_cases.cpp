#include "kernels/cases/fused_cases.h"

#include "ir/ops/fused.h"
#include "ir/ops/view.h"
#include "kernels/cases/recipes.h"

namespace pipefit::cases {
namespace {

constexpr int kLast = FusedStep::kLastResult;

FusedStep step(std::string_view op, std::vector<int> operands, DType dtype) {
  Attributes attributes;
  attributes.set_real("factor", -1.5).set_real("shift", 0.25).set_real("slope", 0.2);
  attributes.set_real("low", 0.5).set_real("high", 1.5).set_dim("closed", 1);
  return {&find_op(op), attributes.set_real("exponent", 3), std::move(operands), dtype};
}

Tensor chain(const Tensors& inputs, const FusedSteps& steps) {
  return inputs[0].builder().apply_one("fused", inputs, fused_attributes(steps));
}

Tensor above_zero(CaseBuilder& c, const Shape& shape) { return c.uniform(shape, 0.25, 2); }

Tensors every_step(CaseBuilder& c) {
  Tensors outputs;
  for (const Op& op : all_ops()) {
    FusedStep own = step(op.name, {kLast, 1}, c.dtype());
    if (!can_fuse(op, own.attributes)) continue;
    own.operands.resize(op.arity.least);
    outputs.push_back(
        chain({above_zero(c, {37}), above_zero(c, {37})}, {step("copy", {0}, c.dtype()), own}));
  }
  return outputs;
}

Tensors longest(CaseBuilder& c) {
  const DType t = c.dtype();
  Tensors outputs = in_every_layout(c, normal);
  outputs.push_back(c.normal({3, 2, 1031}));
  for (Tensor& x : outputs) {
    x = chain({x, c.normal(x.shape()), broadcast(c.normal({x.size(-1)}), x.shape())},
              {step("mul", {0, 0}, t), step("scale", {kLast}, t), step("add", {2, kLast}, t),
               step("tanh", {kLast}, t), step("mul", {kLast, kLast}, t), step("sub", {kLast, 1}, t),
               step("gelu_backward", {0, kLast}, t), step("add", {kLast, 2}, t)});
  }
  return outputs;
}

// Halves are read in every layout, written, and rounded to on the way.
Recipe with_halves(DType half) {
  return [half](CaseBuilder& c) {
    if (c.dtype() != DType::kFloat32) return Tensors();
    const Draw halves = [half](CaseBuilder& b, const Shape& shape) {
      return chain({b.uniform(shape, -4, 4)}, {step("copy", {0}, half)});
    };
    Tensors outputs = in_every_layout(c, halves);
    outputs.push_back(halves(c, {3, 1031}));
    outputs.push_back(chain({extremes(c, {67})}, {step("copy", {0}, half)}));
    for (Tensor& x : outputs) {
      const Tensor y = chain({x, above_zero(c, x.shape())},
                             {step("mul", {0, 1}, half), step("relu", {kLast}, half)});
      x = chain({y}, {step("copy", {0}, DType::kFloat32)});
    }
    return outputs;
  };
}

}  // namespace

std::vector<OpCase> fused_cases() {
  return {{"fused_every_step", every_step},
          {"fused_longest", longest},
          {"fused_bf16", with_halves(DType::kBFloat16)},
          {"fused_fp16", with_halves(DType::kFloat16)}};
}

}  // namespace pipefit::cases
