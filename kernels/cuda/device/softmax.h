#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

struct Softmax {
  const float* x;
  float* y;
  int64_t rows, width;
  bool logarithm, safe;
};

struct SoftmaxBackward {
  const float *dy, *y;
  float* dx;
  int64_t rows, width;
  bool logarithm;
};

// Row grids of one part, with blocks of any size. A team reads its row again from the cache.
__global__ void softmax_forward(Softmax p);
__global__ void softmax_backward(SoftmaxBackward p);

}  // namespace pipefit::cuda
