#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

struct BiasRows {
  void* y;            // Dense.
  Storage storage;    // Of y: float32, or a half, which does not accumulate.
  const float* bias;  // Null for zeros.
  int64_t rows, columns;
  bool accumulate;
};

// Writes or adds the bias to every row, on a row grid.
__global__ void spread_bias(BiasRows p);

}  // namespace pipefit::cuda
