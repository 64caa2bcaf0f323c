#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

// RMS norm is the same without means and a bias.
struct LayerNorm {
  const float *x, *weight, *bias;
  float *y, *mean, *rstd;
  int64_t rows, width;
  float epsilon;
};

struct LayerNormBackward {
  const float *dy, *x, *weight, *mean, *rstd;  // The means are null for RMS norm.
  float* gradient;
  int64_t rows, width;
  bool accumulate;  // For the weight's gradient.
};

// Row grids of one part, with blocks of any size. A team reads its row twice, the second time from
// the cache.
__global__ void layer_norm_forward(LayerNorm p);
__global__ void rms_norm_forward(LayerNorm p);
__global__ void layer_norm_backward(LayerNormBackward p);

// A column grid. The gradient is [parts, width].
__global__ void layer_norm_weight_backward(LayerNormBackward p);

}  // namespace pipefit::cuda
