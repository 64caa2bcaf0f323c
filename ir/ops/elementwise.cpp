#include "ir/ops/elementwise.h"

#include <algorithm>
#include <numbers>

#include "ir/ops/creation.h"
#include "ir/ops/families.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

const TensorType& common_type(std::span<const TensorType> inputs) {
  require(std::ranges::all_of(inputs, [&](const TensorType& type) { return type == inputs[0]; }),
          "the inputs must have one type and shape");
  return inputs[0];
}

Op elementwise_op(std::string_view name, size_t arity, std::function<Types(const Signature&)> infer,
                  GradientRule gradient = {}) {
  Op op{.name = name,
        .arity = {arity},
        .infer = std::move(infer),
        .accepts = any_layout,
        .works_along = along_no_axis,
        .gradient = std::move(gradient)};
  for (size_t input = 0; input < arity; ++input) op.overwrites.push_back({.input = input});
  return op;
}

Op comparison_op(std::string_view name) {
  return elementwise_op(name, 2, [](const Signature& s) -> Types {
    return {{DType::kBool, common_type(s.inputs).shape}};
  });
}

Op copy_op() {
  Op op = elementwise_op(
      "copy", 1, [](const Signature& s) { return s.inputs; },
      [](const Backward& b) { return b.gradients; });
  op.accumulates = true;
  return op;
}

Op cast_op() {
  return elementwise_op(
      "cast", 1,
      [](const Signature& s) -> Types {
        return {{s.attributes.dtype("dtype"), s.inputs[0].shape}};
      },
      [](const Backward& b) -> Tensors { return {cast(b.gradients[0], b.inputs[0].dtype())}; });
}

Op where_op() {
  return elementwise_op(
      "where", 3,
      [](const Signature& s) -> Types {
        const TensorType& type = common_type(std::span(s.inputs).subspan(1));
        require(s.inputs[0] == TensorType{DType::kBool, type.shape},
                "the condition must be bool, in the shape of the choices");
        return {type};
      },
      [](const Backward& b) -> Tensors {
        const Tensor dy = b.gradients[0];
        const Tensor zero = constant_like(dy, 0);
        return {Tensor(), where(b.inputs[0], dy, zero), where(b.inputs[0], zero, dy)};
      });
}

Tensors scale_gradient(const Backward& b) { return {b.gradients[0] * b.attributes.real("factor")}; }
Tensors add_gradient(const Backward& b) { return {b.gradients[0], b.gradients[0]}; }
Tensors sub_gradient(const Backward& b) { return {b.gradients[0], -b.gradients[0]}; }

Tensors mul_gradient(const Backward& b) {
  return {b.gradients[0] * b.inputs[1], b.gradients[0] * b.inputs[0]};
}

Op scale_op() {
  Op op = following(float_elementwise_op("scale", 1, scale_gradient));
  op.settings = {.reals = {"factor", "shift"}};
  return op;
}

}  // namespace

Op float_elementwise_op(std::string_view name, size_t arity, GradientRule gradient) {
  const auto infer = [](const Signature& s) -> Types {
    require(is_float(s.inputs[0].dtype), "the inputs must be floats");
    return {common_type(s.inputs)};
  };
  return elementwise_op(name, arity, infer, std::move(gradient));
}

Op number_elementwise_op(std::string_view name, size_t arity, GradientRule gradient) {
  const auto infer = [](const Signature& s) -> Types {
    require(s.inputs[0].dtype != DType::kBool, "the inputs must be numbers");
    return {common_type(s.inputs)};
  };
  return elementwise_op(name, arity, infer, std::move(gradient));
}

Op unary_op(std::string_view name, Tensor (*gradient)(Tensor dy, Tensor x, Tensor y)) {
  return float_elementwise_op(name, 1, [gradient](const Backward& b) -> Tensors {
    return {gradient(b.gradients[0], b.inputs[0], b.outputs[0])};
  });
}

std::vector<Op> elementwise_ops() {
  return {
      following(copy_op()),
      cast_op(),
      where_op(),
      comparison_op("less"),
      comparison_op("equal"),
      scale_op(),
      following(number_elementwise_op("add", 2, add_gradient)),
      following(number_elementwise_op("sub", 2, sub_gradient)),
      following(number_elementwise_op("mul", 2, mul_gradient)),
      float_elementwise_op("div", 2,
                           [](const Backward& b) -> Tensors {
                             const Tensor da = b.gradients[0] / b.inputs[1];
                             return {da, -(da * b.outputs[0])};
                           }),
      unary_op("exp", [](Tensor dy, Tensor, Tensor y) { return dy * y; }),
      unary_op("log", [](Tensor dy, Tensor x, Tensor) { return dy / x; }),
      unary_op("sqrt", [](Tensor dy, Tensor, Tensor y) { return dy / y * 0.5; }),
      following(unary_op(
          "tanh",
          [](Tensor dy, Tensor, Tensor y) { return apply_broadcast("tanh_backward", {dy, y}); })),
      unary_op("erf", [](Tensor dy, Tensor x,
                         Tensor) { return dy * exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi); }),
  };
}

Tensor apply_broadcast(std::string_view op, Tensors inputs) {
  Shape shape;
  for (const Tensor& input : inputs) {
    if (input.shape().size() > shape.size()) {
      shape.insert(shape.begin(), input.shape().size() - shape.size(), 1);
    }
    for (int back = 1; back <= input.rank(); ++back) {
      if (input.size(-back) != 1) shape[shape.size() - back] = input.size(-back);
    }
  }
  for (Tensor& input : inputs) input = broadcast(input, shape);
  return inputs[0].builder().apply_one(op, inputs);
}

Tensor copy(Tensor x) { return x.builder().apply_one("copy", {x}); }

Tensor cast(Tensor x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.builder().apply_one("cast", {x}, Attributes().set_dtype("dtype", dtype));
}

Tensor scale(Tensor x, double factor, double shift) {
  if (factor == 1 && shift == 0) return x;
  return x.builder().apply_one("scale", {x},
                               Attributes().set_real("factor", factor).set_real("shift", shift));
}

Tensor operator+(Tensor a, Tensor b) { return apply_broadcast("add", {a, b}); }
Tensor operator-(Tensor a, Tensor b) { return apply_broadcast("sub", {a, b}); }
Tensor operator*(Tensor a, Tensor b) { return apply_broadcast("mul", {a, b}); }
Tensor operator/(Tensor a, Tensor b) { return apply_broadcast("div", {a, b}); }
Tensor exp(Tensor x) { return x.builder().apply_one("exp", {x}); }
Tensor log(Tensor x) { return x.builder().apply_one("log", {x}); }
Tensor sqrt(Tensor x) { return x.builder().apply_one("sqrt", {x}); }
Tensor tanh(Tensor x) { return x.builder().apply_one("tanh", {x}); }
Tensor erf(Tensor x) { return x.builder().apply_one("erf", {x}); }
Tensor less(Tensor a, Tensor b) { return apply_broadcast("less", {a, b}); }
Tensor equal(Tensor a, Tensor b) { return apply_broadcast("equal", {a, b}); }

Tensor where(Tensor condition, Tensor if_true, Tensor if_false) {
  return apply_broadcast("where", {condition, if_true, if_false});
}

}  // namespace pipefit
