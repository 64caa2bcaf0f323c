#pragma once

#include <cstdint>

#ifndef __CUDACC__
#include <cuda_runtime.h>  // Gives __global__ a meaning in host code.
#endif

namespace pipefit::cuda {

// The threads of a block, unless a kernel says otherwise, and the most that any card allows.
constexpr unsigned kBlockThreads = 256;
constexpr unsigned kMostBlockThreads = 1024;

// The floats that one instruction can load or store.
constexpr int kPackSize = 4;

enum class Storage { kFloat32, kFloat64, kInt64, kBool, kBFloat16, kFloat16 };

// GPUs have no instruction for integer division. This divides numbers below 2^31 with a multiply
// and a shift (Granlund and Montgomery's method).
struct Divisor {
  int64_t value;
  uint32_t multiplier, shift;
};

}  // namespace pipefit::cuda
