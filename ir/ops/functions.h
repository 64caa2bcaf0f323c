#pragma once

// More functions of single elements, with kernels as in elementwise.h. Values and gradients at
// zero, at ties, at NaN and at infinities are PyTorch's.

#include <cmath>

#include "ir/builder.h"

namespace pipefit {

// "sin", "cos", "atan", "rsqrt", "log1p", "expm1".
// "floor" and "round", which takes a half to the even side. Their gradients are zero.
// "sign": -1, 0 or 1, and 0 for NaN. Its gradient is zero.
Tensor rsqrt(Tensor x);
Tensor log1p(Tensor x);
Tensor expm1(Tensor x);

// "power" {exponent}: as C's pow, except that 0.5 and -0.5 are "sqrt" and "rsqrt".
// "pow" (a, b): as C's pow.
Tensor power(Tensor x, double exponent);

// Whether a kernel may multiply instead, at the cost of a few roundings.
inline bool is_small_whole(double exponent) {
  return std::abs(exponent) <= 8 && exponent == std::floor(exponent);
}

// "abs", "minimum", "maximum": also of int64. NaN wins, and ties share the gradient.
Tensor abs(Tensor x);
Tensor minimum(Tensor a, Tensor b);
Tensor maximum(Tensor a, Tensor b);

// "floor_div" (a, b): of int64 only. It rounds down, and gives 0 where b is 0.

}  // namespace pipefit
