#include "ir/ops/activation.h"

#include <cmath>
#include <numbers>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/functions.h"
#include "ir/ops/gelu_tanh.h"

namespace pipefit {
namespace {

// Which of x and y a backward op reads.
using Reads = Tensor (*)(const Backward&);
Tensor input(const Backward& b) { return b.inputs[0]; }
Tensor result(const Backward& b) { return b.outputs[0]; }

// An op whose gradient is the op of its name and "_backward".
Op forward_op(std::string_view name, Reads reads,
              Tensor (*decompose)(Tensor x, const Attributes&)) {
  Op op = float_elementwise_op(name, 1, [name, reads](const Backward& b) {
    return b.builder.apply(std::string(name) + "_backward", {b.gradients[0], reads(b)},
                           b.attributes);
  });
  op.decompose = [decompose](const Call& c) -> Tensors {
    return {decompose(c.inputs[0], c.attributes)};
  };
  return following(op);
}

Op backward_op(std::string_view name, Tensor (*decompose)(Tensor dy, Tensor v, const Attributes&)) {
  Op op = float_elementwise_op(name, 2, {});
  op.decompose = [decompose](const Call& c) -> Tensors {
    return {decompose(c.inputs[0], c.inputs[1], c.attributes)};
  };
  return following(op);
}

Op checking(void (*check)(const Attributes&), Op op) {
  op.infer = [check, infer = op.infer](const Signature& s) {
    check(s.attributes);
    return infer(s);
  };
  return op;
}

Tensor one_minus(Tensor x) { return scale(x, -1, 1); }

Tensor normal_distribution(Tensor x) { return scale(erf(x * (1 / std::numbers::sqrt2)), 0.5, 0.5); }

Tensor normal_density(Tensor x) {
  return exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

Tensor plain_relu(Tensor x, const Attributes&) {
  const Tensor zero = constant_like(x, 0);
  return where(less(x, zero), zero, x);
}

Tensor relu_backward(Tensor dy, Tensor y, const Attributes&) {
  const Tensor zero = constant_like(dy, 0);
  return where(less(zero, y), dy, zero);
}

Tensor plain_gelu(Tensor x, const Attributes&) { return x * normal_distribution(x); }

Tensor gelu_backward(Tensor dy, Tensor x, const Attributes&) {
  const Tensor distribution = normal_distribution(x);
  return dy * (distribution + x * normal_density(x));
}

Tensor plain_sigmoid(Tensor x, const Attributes&) { return power(exp(-x) + 1.0, -1); }

Tensor sigmoid_backward(Tensor dy, Tensor y, const Attributes&) { return dy * (y * one_minus(y)); }

Tensor tanh_backward(Tensor dy, Tensor y, const Attributes&) { return dy * one_minus(y * y); }

Tensor plain_silu(Tensor x, const Attributes&) { return x * sigmoid(x); }

// The gradient of x * s(u), given x times du/dx.
Tensor gate_backward(Tensor dy, Tensor u, Tensor x_du) {
  const Tensor gate = sigmoid(u);
  return dy * (gate * (x_du * one_minus(gate) + 1.0));
}

Tensor silu_backward(Tensor dy, Tensor x, const Attributes&) { return gate_backward(dy, x, x); }

Tensor odd_cubic(Tensor x, double cubic) { return x * scale(x * x, cubic, kGeluLinear); }

Tensor plain_gelu_tanh(Tensor x, const Attributes&) {
  return x * sigmoid(odd_cubic(x, kGeluCubic));
}

Tensor gelu_tanh_backward(Tensor dy, Tensor x, const Attributes&) {
  const Tensor u = odd_cubic(x, kGeluCubic);
  return gate_backward(dy, u, odd_cubic(x, 3 * kGeluCubic));
}

Tensor plain_softplus(Tensor x, const Attributes&) {
  const Tensor line = maximum(x, constant_like(x, 0));
  return line + log1p(exp(-abs(x)));
}

Tensor softplus_backward(Tensor dy, Tensor y, const Attributes&) { return dy * -expm1(-y); }

void check_slope(const Attributes& a) {
  require(std::isfinite(a.real("slope")), "the slope must be finite");
}

Tensor leaky_relu_reads(const Backward& b) {
  return b.attributes.real("slope") < 0 ? input(b) : result(b);
}

Tensor leaky_relu_backward(Tensor dy, Tensor v, const Attributes& a) {
  const Tensor positive = less(constant_like(v, 0), v);
  return where(positive, dy, dy * a.real("slope"));
}

Tensor plain_leaky_relu(Tensor x, const Attributes& a) { return leaky_relu_backward(x, x, a); }

void check_bounds(const Attributes& a) {
  require(!std::isnan(a.real("low")) && !std::isnan(a.real("high")), "a bound cannot be NaN");
  require(a.integer("closed") == 0 || a.integer("closed") == 1, "'closed' must be 0 or 1");
}

Tensor clamp_reads(const Backward& b) { return b.attributes.flag("closed") ? input(b) : result(b); }

Tensor plain_clamp(Tensor x, const Attributes& a) {
  const Tensor raised = maximum(x, constant_like(x, a.real("low")));
  return minimum(raised, constant_like(x, a.real("high")));
}

Tensor clamp_backward(Tensor dy, Tensor v, const Attributes& a) {
  const Tensor zero = constant_like(dy, 0);
  const auto if_ordered = [&](Tensor smaller, Tensor larger, Tensor passed) {
    const Tensor strictly = where(less(smaller, larger), passed, zero);
    return a.flag("closed") ? where(equal(smaller, larger), passed, strictly) : strictly;
  };
  const Tensor above_low = if_ordered(constant_like(v, a.real("low")), v, dy);
  return if_ordered(v, constant_like(v, a.real("high")), above_low);
}

}  // namespace

std::vector<Op> activation_ops() {
  return {
      forward_op("relu", result, plain_relu),
      backward_op("relu_backward", relu_backward),
      forward_op("gelu", input, plain_gelu),
      backward_op("gelu_backward", gelu_backward),
      forward_op("sigmoid", result, plain_sigmoid),
      backward_op("sigmoid_backward", sigmoid_backward),
      backward_op("tanh_backward", tanh_backward),
      forward_op("silu", input, plain_silu),
      backward_op("silu_backward", silu_backward),
      forward_op("gelu_tanh", input, plain_gelu_tanh),
      backward_op("gelu_tanh_backward", gelu_tanh_backward),
      forward_op("softplus", result, plain_softplus),
      backward_op("softplus_backward", softplus_backward),
      checking(check_slope, forward_op("leaky_relu", leaky_relu_reads, plain_leaky_relu)),
      checking(check_slope, backward_op("leaky_relu_backward", leaky_relu_backward)),
      checking(check_bounds, forward_op("clamp", clamp_reads, plain_clamp)),
      checking(check_bounds, backward_op("clamp_backward", clamp_backward)),
  };
}

Tensor relu(Tensor x) { return x.builder().apply_one("relu", {x}); }

Tensor gelu(Tensor x) { return x.builder().apply_one("gelu", {x}); }

Tensor sigmoid(Tensor x) { return x.builder().apply_one("sigmoid", {x}); }

}  // namespace pipefit
