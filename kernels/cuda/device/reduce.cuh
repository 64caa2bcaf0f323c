#pragma once

// Reductions among threads. The order of the terms depends only on the shape of the block, so the
// bits repeat, and every thread that takes part gets the result.

#include <cstdint>

namespace pipefit::cuda {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffU;

__device__ inline float infinity() { return __int_as_float(0x7f800000); }

constexpr int64_t kLargestInteger = 0x7fffffffffffffff;

// What no value of the type is below.
template <class T>
__device__ T lowest() {
  return -infinity();
}
template <>
__device__ inline int64_t lowest() {
  return -kLargestInteger - 1;
}

template <class T>
__device__ bool is_nan(T x) {
  return isnan(x);
}
__device__ inline bool is_nan(int64_t) { return false; }

// Arithmetic on the results wraps around, if they are integers.
template <class T>
__device__ T wrapping(T value) {
  return value;
}
__device__ inline uint64_t wrapping(int64_t value) { return value; }

struct Sum {
  __device__ static float identity() { return 0; }
  template <class T>
  __device__ T operator()(T a, T b) const {
    return wrapping(a) + wrapping(b);
  }
};

// Both give NaN if either input is.
struct Max {
  __device__ static float identity() { return -infinity(); }
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a > b || is_nan(a) ? a : b;
  }
};

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a < b || is_nan(a) ? a : b;
  }
};

// Over each aligned group of `lanes` lanes, a power of two. The whole warp must call it.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, unsigned lanes = kWarpSize) {
#pragma unroll
  for (unsigned distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Over the threads that share threadIdx.y, which is all of a one-dimensional block. blockDim.x is a
// power of two, and the block is whole warps. The whole block must call it.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kWarpSize];
  value = warp_reduce(value, combine, blockDim.x);
  if (blockDim.x <= kWarpSize) return value;
  const unsigned warps = blockDim.x / kWarpSize, first = threadIdx.y * warps;
  if (threadIdx.x % kWarpSize == 0) of_warp[first + threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = of_warp[first + (threadIdx.x & (warps - 1))];
  __syncthreads();  // The next call writes the same memory.
  return warp_reduce(value, combine, warps);
}

}  // namespace pipefit::cuda
