#pragma once

#include "ir/builder.h"
#include "ir/ops/window.h"

namespace pipefit {

// Cross-correlation with zero padding, in PyTorch's layouts: x is [batch, channels, height, width]
// and the weight is [outputs, channels / groups, window height, window width]. All are dense.
// The three ops have a Window's attributes and {groups}, and are each other's gradients.
//
// "conv2d" (x, weight): y.
// "conv2d_backward" (dy, weight) {shape}: the gradient of x, which has that shape. It is also the
//   transposed convolution. An output padding of a stride or more, which only a larger dilation
//   allows, gives x windows that dy has no place for: those add nothing.
// "conv2d_weight_backward" (dy, x): the gradient of the weight. Accumulates.
//
// The function takes the window's size from the weight, and adds the bias [outputs] apart.
Tensor conv2d(Tensor x, Tensor weight, Tensor bias = {}, Window window = {}, int64_t groups = 1);

}  // namespace pipefit
