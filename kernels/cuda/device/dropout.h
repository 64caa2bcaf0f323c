#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

// x is [outer, examples, width]. A tensor that belongs to no example is one row.
struct Dropout {
  const float* x;
  const int64_t* random_state;
  float* y;
  int64_t rows, width;
  bool by_example;
  Divisor examples;
  int64_t stream;
  uint32_t threshold;
  float factor;
  bool uniform;  // Multiplies by the draw itself, or by a half if the threshold is 0.
};

// A row grid.
__global__ void drop_elements(Dropout p);

}  // namespace pipefit::cuda
