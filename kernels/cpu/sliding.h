#pragma once

#include "ir/ops/window.h"
#include "ir/units.h"
#include "kernels/cpu/range.h"
#include "kernels/cpu/simd/image.h"

namespace pipefit::cpu {

// A window over one plane of an image. Pixels are the input's and positions the output's. Both
// count in row-major order, as the window's taps do.
struct Sliding {
  Window window;
  Window::Pair input, output;

  // From the shapes of the two images.
  Sliding(const Window& moving, const Extents& x, const Extents& y)
      : window(moving), input{x[2], x[3]}, output{y[2], y[3]} {
    if (is_identity()) input = output = {1, pixels()};  // One run for the whole plane.
  }

  int64_t taps() const { return window.size[0] * window.size[1]; }
  int64_t pixels() const { return input[0] * input[1]; }
  int64_t positions() const { return output[0] * output[1]; }
  bool is_identity() const {
    return taps() == 1 && window.stride == Window::Pair{1, 1} && window.padding == Window::Pair{} &&
           input == output;
  }

  // Calls visit(run), in order, for the parts of `positions` at which the tap meets the image
  // rather than the padding. A run's position counts from the start of `positions`.
  template <class Visit>
  void for_each_run(int64_t tap, Range positions, Visit visit) const {
    const int64_t top = tap / window.size[1] * window.dilation[0] - window.padding[0];
    const int64_t left = tap % window.size[1] * window.dilation[1] - window.padding[1];
    const int64_t stride = window.stride[1];
    const auto first_from = [&](int64_t column) {
      return std::min(output[1], ceil_div(std::max<int64_t>(column - left, 0), stride));
    };
    const Range inside = {first_from(0), first_from(input[1])};
    for (int64_t row = positions.begin / output[1]; row * output[1] < positions.end; ++row) {
      const int64_t start = row * output[1], input_row = top + row * window.stride[0];
      const int64_t begin = std::max(inside.begin, positions.begin - start);
      const int64_t end = std::min(inside.end, positions.end - start);
      if (input_row < 0 || input_row >= input[0] || begin >= end) continue;
      visit(Run{.position = start + begin - positions.begin,
                .pixel = input_row * input[1] + left + begin * stride,
                .count = end - begin,
                .stride = stride});
    }
  }
};

}  // namespace pipefit::cpu
