#include "ir/ops/functions.h"

#include <cmath>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"

namespace pipefit {
namespace {

Tensor map(std::string_view op, Tensor x) { return x.builder().apply_one(op, {x}); }

// Zeros rather than "none", so that an optimizer still decays the weights behind it.
Tensor flat(Tensor dy, Tensor, Tensor) { return constant_like(dy, 0); }

Op power_op() {
  Op op = float_elementwise_op("power", 1, [](const Backward& b) -> Tensors {
    const double exponent = b.attributes.real("exponent");
    if (exponent == 0) return {constant_like(b.gradients[0], 0)};
    return {b.gradients[0] * (power(b.inputs[0], exponent - 1) * exponent)};
  });
  op.infer = [infer = op.infer](const Signature& s) {
    require(!std::isnan(s.attributes.real("exponent")), "the exponent must be a number");
    return infer(s);
  };
  return op;
}

// Where the formulas would give 0 times infinity, the function is flat.
Tensors pow_gradient(const Backward& b) {
  const Tensor dy = b.gradients[0], base = b.inputs[0], exponent = b.inputs[1];
  const Tensor zero = constant_like(dy, 0);
  const Tensor by_base = exponent * apply_broadcast("pow", {base, exponent + -1.0});
  const Tensor dbase = where(equal(exponent, zero), zero, dy * by_base);
  const Tensor by_exponent = b.outputs[0] * log(base);
  const Tensor at_zero = where(less(exponent, zero), by_exponent, zero);
  return {dbase, dy * where(equal(base, zero), at_zero, by_exponent)};
}

// For the first input and the second, each of which gets nothing where it `lost`.
Tensors winner_gradient(const Backward& b, Tensor first_lost, Tensor second_lost) {
  const Tensor dy = b.gradients[0];
  const Tensor zero = constant_like(dy, 0);
  const Tensor tied = equal(b.inputs[0], b.inputs[1]);
  const Tensor share = where(tied, dy * 0.5, dy);
  return {where(first_lost, zero, share), where(second_lost, zero, share)};
}

Tensors maximum_gradient(const Backward& b) {
  const Tensor below = less(b.inputs[0], b.inputs[1]);
  return winner_gradient(b, below, less(b.inputs[1], b.inputs[0]));
}

Tensors minimum_gradient(const Backward& b) {
  const Tensor above = less(b.inputs[1], b.inputs[0]);
  return winner_gradient(b, above, less(b.inputs[0], b.inputs[1]));
}

Op floor_div_op() {
  Op op = number_elementwise_op("floor_div", 2, {});
  op.infer = [infer = op.infer](const Signature& s) {
    require(s.inputs[0].dtype == DType::kInt64, "the inputs must be int64");
    return infer(s);
  };
  return op;
}

}  // namespace

std::vector<Op> function_ops() {
  return {
      unary_op("sin", [](Tensor dy, Tensor x, Tensor) { return dy * map("cos", x); }),
      unary_op("cos", [](Tensor dy, Tensor x, Tensor) { return -(dy * map("sin", x)); }),
      unary_op("atan", [](Tensor dy, Tensor x, Tensor) { return dy / (x * x + 1.0); }),
      unary_op("rsqrt", [](Tensor dy, Tensor, Tensor y) { return dy * power(y, 3) * -0.5; }),
      unary_op("log1p", [](Tensor dy, Tensor x, Tensor) { return dy / (x + 1.0); }),
      unary_op("expm1", [](Tensor dy, Tensor, Tensor y) { return dy * (y + 1.0); }),
      unary_op("floor", flat),
      unary_op("round", flat),
      unary_op("sign", flat),
      power_op(),
      float_elementwise_op("pow", 2, pow_gradient),
      number_elementwise_op(
          "abs", 1,
          [](const Backward& b) -> Tensors { return {b.gradients[0] * map("sign", b.inputs[0])}; }),
      number_elementwise_op("minimum", 2, minimum_gradient),
      number_elementwise_op("maximum", 2, maximum_gradient),
      floor_div_op(),
  };
}

Tensor rsqrt(Tensor x) { return map("rsqrt", x); }
Tensor log1p(Tensor x) { return map("log1p", x); }
Tensor expm1(Tensor x) { return map("expm1", x); }

Tensor power(Tensor x, double exponent) {
  if (exponent == 1) return x;
  return x.builder().apply_one("power", {x}, Attributes().set_real("exponent", exponent));
}

Tensor abs(Tensor x) { return map("abs", x); }
Tensor minimum(Tensor a, Tensor b) { return apply_broadcast("minimum", {a, b}); }
Tensor maximum(Tensor a, Tensor b) { return apply_broadcast("maximum", {a, b}); }

}  // namespace pipefit
