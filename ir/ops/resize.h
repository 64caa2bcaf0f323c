#pragma once

// Resizing of dense float images [batch, channels, height, width], as PyTorch's `interpolate`
// without antialiasing. ir/sampling.h has the pixels and weights.
//
// "resize" (x) {size, mode, align_corners, scale_height, scale_width}: images of that [height,
//   width]. The mode is a ResizeMode; its area is adaptive average pooling. A scale that is not 0
//   stands in for the ratio of the output's size to the input's.
// "resize_backward" (dy) {the same, shape}: the gradient of x, which has that shape.

#include <array>

#include "ir/attributes.h"
#include "ir/sampling.h"

namespace pipefit {

// {height, width}, from bound attributes and the shape of x. For float and double.
template <class Real>
std::array<ResizeAxis<Real>, 2> resize_axes(const Attributes& attributes, const Extents& x);

}  // namespace pipefit
