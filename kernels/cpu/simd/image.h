#pragma once

// The operands of the routines that work on images.

#include <cstdint>

#include "kernels/cpu/range.h"

namespace pipefit::cpu {

// `count` adjacent positions of a window, and the pixels that one of its taps meets there, which
// are `stride` apart.
struct Run {
  int64_t position, pixel, count, stride;
};

// How many elements past a run's last position a routine may touch, where it says so.
inline constexpr int64_t kRunSlack = 16;

// One term of a filter: how far ahead its input lies, and which weight it has.
struct Tap {
  int64_t offset, weight;
};

// For each plane and position of a max pool, the winner so far. Its pixel is -1 if there is none.
struct Winners {
  Rows<float> values;
  Rows<int32_t> pixels;
};

// One channel of one norm group: `pixels` adjacent elements of each example.
struct Channel {
  int64_t examples, pixels, stride;

  int64_t count() const { return examples * pixels; }
};

struct Moments {
  float mean, variance;
};

// The outputs of "batch_norm_sums".
struct GradientSums {
  float dy, dy_n;
};

}  // namespace pipefit::cpu
