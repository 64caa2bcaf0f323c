#pragma once

#include "ir/sampling.h"
#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

struct Resizing {
  const float* values;
  float* result;
  int64_t count;          // Of the result,
  Divisor height, width;  // and its sides.
  ResizeAxis<float> down, across;
};

// Flat grids, with a thread for each element of the result. The backward kernel gathers from the
// positions that read its pixel, so no two threads write to one place.
__global__ void resize_forward(Resizing p);
__global__ void resize_backward(Resizing p);

}  // namespace pipefit::cuda
