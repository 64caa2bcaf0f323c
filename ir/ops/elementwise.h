#pragma once

// Element-wise arithmetic. The kernels get inputs of one shape, with any strides; the functions
// here broadcast as NumPy does. Unless noted, the types are float and all the same.

#include "ir/builder.h"
#include "ir/op.h"

namespace pipefit {

// "copy": a dense copy of any type. Accumulates (floats only).
Tensor copy(Tensor x);

// "cast" {dtype}: between any two types. Floats become integers toward zero; non-zero is true.
Tensor cast(Tensor x, DType dtype);

// "scale" {factor, shift}: x * factor + shift.
Tensor scale(Tensor x, double factor, double shift = 0);
inline Tensor operator-(Tensor x) { return scale(x, -1); }
inline Tensor operator*(Tensor x, double factor) { return scale(x, factor); }
inline Tensor operator+(Tensor x, double shift) { return scale(x, 1, shift); }

// "add", "sub", "mul": also of int64. "div".
Tensor operator+(Tensor a, Tensor b);
Tensor operator-(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator/(Tensor a, Tensor b);

// "exp", "log", "sqrt", "tanh", "erf". The gradient of tanh is in activation.h.
Tensor exp(Tensor x);
Tensor log(Tensor x);
Tensor sqrt(Tensor x);
Tensor tanh(Tensor x);
Tensor erf(Tensor x);

// "less", "equal": two inputs of any one type give bool.
Tensor less(Tensor a, Tensor b);
Tensor equal(Tensor a, Tensor b);

// "where": `condition` is bool; the choices are of any one type.
Tensor where(Tensor condition, Tensor if_true, Tensor if_false);

// Applies an element-wise op to inputs of shapes that broadcast to one.
Tensor apply_broadcast(std::string_view op, Tensors inputs);

// Definitions of ops that map `arity` inputs of one type to one output of that type: floats only,
// or int64 too.
using GradientRule = std::function<Tensors(const Backward&)>;
Op float_elementwise_op(std::string_view name, size_t arity, GradientRule gradient);
Op number_elementwise_op(std::string_view name, size_t arity, GradientRule gradient);

inline Op following(Op op) {  // See Op::follows.
  op.follows = true;
  return op;
}

// The same for y = f(x) on floats, from the gradient of y, x and y.
Op unary_op(std::string_view name, Tensor (*gradient)(Tensor dy, Tensor x, Tensor y));

}  // namespace pipefit
