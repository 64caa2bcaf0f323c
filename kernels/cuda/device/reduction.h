#pragma once

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

// Of x [outer, terms, inner] over its middle axis. With several parts, y gets each part's result.
struct Reduction {
  enum class Kind { kSum, kSumOfSquares, kMax };

  Kind kind;
  const void* x;
  void* y;
  bool accumulate;
  int64_t results, terms;  // outer * inner results.
  Divisor inner;
};

// Row grids, for an inner size of 1. y is [results, parts].
__global__ void reduce_rows_float32(Reduction p);
__global__ void reduce_rows_float64(Reduction p);
__global__ void reduce_rows_int64(Reduction p);

// Column grids. y is [parts, results].
__global__ void reduce_columns_float32(Reduction p);
__global__ void reduce_columns_float64(Reduction p);
__global__ void reduce_columns_int64(Reduction p);

}  // namespace pipefit::cuda
