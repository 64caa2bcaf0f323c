#pragma once

// Activation functions. Their kernels are element-wise, as in elementwise.h. Where it can, a
// backward op reads the result y, which the next layer mostly keeps anyway, so that x can go.

#include "ir/builder.h"

namespace pipefit {

// "relu": x < 0 ? 0 : x, so NaN stays NaN.
// "relu_backward" (dy, y): y > 0 ? dy : 0.
Tensor relu(Tensor x);

// "gelu": x * Phi(x), with the exact normal distribution function Phi.
// "gelu_backward" (dy, x): dy * (Phi(x) + x * phi(x)).
Tensor gelu(Tensor x);

// "sigmoid": s(x) = 1 / (1 + exp(-x)).
// "sigmoid_backward" (dy, y): dy * y * (1 - y).
Tensor sigmoid(Tensor x);

// "tanh_backward" (dy, y): dy * (1 - y * y).
//
// "silu": x * s(x).
// "silu_backward" (dy, x): dy * s(x) * (1 + x * s(-x)).
//
// "gelu_tanh": x * s(u), with u = x * (kGeluLinear + kGeluCubic * x * x). That is the usual
// approximation by tanh, without its cancellation.
// "gelu_tanh_backward" (dy, x): dy * s(u) * (1 + x * s(-u) * du/dx).
//
// "softplus": log(1 + exp(x)), which does not overflow.
// "softplus_backward" (dy, y): dy * (1 - exp(-y)).
//
// "leaky_relu" {slope}: x > 0 ? x : x * slope.
// "leaky_relu_backward" (dy, v) {slope}: v > 0 ? dy : dy * slope. v is y, or x if slope < 0.
//
// "clamp" {low, high, closed}: min(max(x, low), high), and NaN stays NaN. The bounds may be
// infinite, and are first rounded to the type of x.
// "clamp_backward" (dy, v) {low, high, closed}: dy where v is between the bounds, else 0. If
// `closed`, the bounds themselves count and v is x. Otherwise v is y.

}  // namespace pipefit
