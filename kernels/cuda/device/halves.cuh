#pragma once

#include "ir/half.h"
#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

__device__ inline bool is_half(Storage storage) {
  return storage == Storage::kBFloat16 || storage == Storage::kFloat16;
}

__device__ inline float from_half(Storage storage, uint16_t half) {
  return storage == Storage::kBFloat16 ? from_bfloat16(half) : from_float16(half);
}

__device__ inline uint16_t to_half(Storage storage, float value) {
  return storage == Storage::kBFloat16 ? to_bfloat16(value) : to_float16(value);
}

}  // namespace pipefit::cuda
