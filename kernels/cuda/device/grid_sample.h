#pragma once

#include "ir/sampling.h"
#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

struct Sampling {
  const float *x, *dy, *grid;  // Each kernel reads those that its op has.
  float* result;
  int64_t images;
  Divisor channels, points;  // Of an image.
  SampleAxis down, across;
};

// Flat grids, with a thread for each element of y, and for each point.
__global__ void sample_points(Sampling p);
__global__ void sample_to_grid(Sampling p);

// Any number of points may read a pixel, so its gradient is added up atomically. The sums are
// integers, which give the same bits in any order. A plane's unit follows its largest |dy|, and a
// plane whose dy is not finite gets NaN throughout.
//
// A batch is some whole planes of dx, or some pixels of one.
struct SampleBatch {
  Sampling sampling;
  int64_t first_plane, planes, first_pixel;
  Divisor pixels;
  int bits;  // No sum overflows if each |dy| is below 2 to this power.

  // Both start as zeros.
  unsigned long long* sums;  // [planes, pixels], in two's complement.
  int* largest;              // [planes]: the bits of a float that is not negative.
};

// In this order: a row grid over [planes, points], a flat one over the same, and a flat one over
// the sums.
__global__ void find_largest_gradients(SampleBatch p);
__global__ void scatter_gradients(SampleBatch p);
__global__ void round_gradients(SampleBatch p);

}  // namespace pipefit::cuda
