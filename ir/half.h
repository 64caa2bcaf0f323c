#pragma once

// The two formats of 16 bits, for the host and for GPUs. Rounding is to the nearest, and ties go to
// even. No function branches, so loops over them vectorise.

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define PIPEFIT_ANYWHERE __host__ __device__ inline
#else
#define PIPEFIT_ANYWHERE inline
#endif

namespace pipefit {

PIPEFIT_ANYWHERE uint32_t bits_of_float(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

PIPEFIT_ANYWHERE float float_of_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

PIPEFIT_ANYWHERE float from_bfloat16(uint16_t half) { return float_of_bits(uint32_t{half} << 16); }

PIPEFIT_ANYWHERE uint16_t to_bfloat16(float value) {
  const uint32_t bits = bits_of_float(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return (is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The last place of a float near 0.5 is that of float16's subnormal numbers, so both directions get
// those by adding or subtracting 0.5. The biases of the exponents differ by 112.
PIPEFIT_ANYWHERE float from_float16(uint16_t half) {
  const uint32_t size = half & 0x7fffU;
  const uint32_t small = bits_of_float(float_of_bits(0x3f000000 + size) - 0.5F);
  const uint32_t normal = (size << 13) + ((size >= 0x7c00 ? 224U : 112U) << 23);
  const uint32_t is_small = size < 0x400 ? ~0U : 0U;
  return float_of_bits((half & 0x8000U) << 16 | (small & is_small) | (normal & ~is_small));
}

PIPEFIT_ANYWHERE uint16_t to_float16(float value) {
  const uint32_t bits = bits_of_float(value), size = bits & 0x7fffffff;
  const uint32_t small = bits_of_float(float_of_bits(size) + 0.5F) - 0x3f000000;
  const uint32_t normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const uint32_t large = size > 0x7f800000 ? 0x7e00 : size >= 0x47800000 ? 0x7c00 : normal;
  const uint32_t is_small = size < 0x38800000 ? ~0U : 0U;
  return (bits >> 16 & 0x8000) | (small & is_small) | (large & ~is_small);
}

}  // namespace pipefit
