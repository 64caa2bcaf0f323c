#pragma once

// Reading dense float images x [batch, channels, height, width] at the points of a dense grid
// [batch, rows, columns, 2], as PyTorch's `grid_sample`. A point is (across, down), with the image
// between -1 and 1. ir/sampling.h has the pixels and weights.
//
// All ops have {mode, padding, align_corners}: a SampleMode, a SamplePadding and a flag. The
// optional {derivative} is [down, across]: how often the weights are differentiated by each
// coordinate. With it the ops are their own higher derivatives.
//
// "grid_sample" (x, grid): y [batch, channels, rows, columns].
// "grid_sample_backward" (dy, grid) {shape}: the gradient of x, which has that shape.
// "grid_sample_grid_backward" (dy, x, grid): the gradient of the grid.

#include <array>

#include "ir/attributes.h"
#include "ir/sampling.h"

namespace pipefit {

// {down, across}, from the shape of x.
std::array<SampleAxis, 2> sample_axes(const Attributes& attributes, const Extents& x);

}  // namespace pipefit
