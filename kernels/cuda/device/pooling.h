#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

struct Pooling {
  struct Axis {
    Divisor pixels, windows, stride;
    int reach, padding, dilation;
    int margin;  // The padding that an average counts.
  };

  const float* values;  // The op's first input.
  const float* x;       // What decides the winners.
  float* result;
  int64_t count;  // Of the result.
  Axis height, width;
  float if_empty;  // What a window that misses the image picks.
};

// Flat grids, with a thread for each element of the result. The backward kernels gather from the
// windows that cover their pixel, so no two threads write to one place.
__global__ void pick_winners(Pooling p);
__global__ void max_pool_backward(Pooling p);
__global__ void avg_pool_forward(Pooling p);
__global__ void avg_pool_backward(Pooling p);

}  // namespace pipefit::cuda
