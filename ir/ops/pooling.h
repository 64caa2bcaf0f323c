#pragma once

// Pooling of dense float images [batch, channels, height, width]. All ops have a Window's
// attributes, with padding of at most half its reach, and the optional flag {ceil}, which rounds
// the output's size up.

#include "ir/builder.h"
#include "ir/ops/window.h"

namespace pipefit {

// A window's winner is its first NaN or else its first largest element, in row-major order and
// without the padding. It is found again from x, so no indices are stored. A dilated window
// may miss the image altogether: its maximum is then -infinity, and it picks 0.
//
// "max_pool" (x): each window's winner.
// "max_pool_backward" (dy, x): for each element, the sum of dy over the windows that it wins.
// "max_pool_pick" (values, x): for each window, the element of `values` at the place of its winner.
Tensor max_pool(Tensor x, const Window& window);

// "avg_pool" (x): each window's sum over the number of its taps that meet the padded image, or the
// image alone if the optional flag {count_padding} is 0. It cannot be dilated.
// "avg_pool_backward" (dy) {shape}: the gradient of x, which has that shape.
Tensor avg_pool(Tensor x, const Window& window);
bool counts_padding(const Attributes& attributes);

// Along one axis of that many pixels, the taps that an average counts at an output position.
int64_t counted_taps(const Window& window, bool count_padding, size_t axis, int64_t pixels,
                     int64_t position);

// The mean of each image's channels, as [batch, channels].
Tensor global_avg_pool(Tensor x);

}  // namespace pipefit
