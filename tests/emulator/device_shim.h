#pragma once

// Included ahead of each .cu file, so that the host's compiler takes it as it is.

// NOLINTBEGIN: the names are CUDA's.

#define __shared__ static  // One block runs at a time.
#define __launch_bounds__(...)

#include <math.h>
#include <vector_functions.h>

#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/emulator/builtins.h"

static constexpr const uint3& threadIdx = pipefit::emulator::position.thread;
static constexpr const uint3& blockIdx = pipefit::emulator::position.block;
static constexpr const dim3& blockDim = pipefit::emulator::position.block_size;
static constexpr const dim3& gridDim = pipefit::emulator::position.grid_size;
inline constexpr int warpSize = pipefit::emulator::kLanes;

namespace pipefit::emulator {

template <class To, class From>
To with_bits_of(From from) {
  To to{};
  std::memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// `source` counts from the start of the caller's group of `width` lanes. A caller whose source is
// outside the group keeps its own value.
template <class T>
T shuffle(unsigned mask, T value, int source, int width, int site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  const int lane =
      source >= 0 && source < width ? (position.lane & -width) + source : position.lane;
  return with_bits_of<T>(meet_warp(mask, with_bits_of<uint64_t>(value), lane, site).value);
}

inline int lane_within(int width) { return position.lane & (width - 1); }

}  // namespace pipefit::emulator

inline void __syncthreads(int site = __builtin_LINE()) { pipefit::emulator::meet_block(site); }

inline unsigned __ballot_sync(unsigned mask, int predicate, int site = __builtin_LINE()) {
  return pipefit::emulator::meet_warp(mask, predicate != 0, 0, site).ballot;
}

inline void __syncwarp(unsigned mask = ~0U, int site = __builtin_LINE()) {
  __ballot_sync(mask, 0, site);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize, int site = __builtin_LINE()) {
  return pipefit::emulator::shuffle(mask, value, lane & (width - 1), width, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                 int site = __builtin_LINE()) {
  const int source = pipefit::emulator::lane_within(width) - static_cast<int>(delta);
  return pipefit::emulator::shuffle(mask, value, source, width, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                   int site = __builtin_LINE()) {
  const int source = pipefit::emulator::lane_within(width) + static_cast<int>(delta);
  return pipefit::emulator::shuffle(mask, value, source, width, site);
}

// It may read from an earlier group of lanes, but not from a later one.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize,
                  int site = __builtin_LINE()) {
  const int lane = pipefit::emulator::position.lane;
  const int source = (lane ^ flip) <= (lane | (width - 1)) ? lane ^ flip : lane;
  return pipefit::emulator::shuffle(mask, value, source, warpSize, site);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline float __int_as_float(int bits) { return pipefit::emulator::with_bits_of<float>(bits); }
inline int __float_as_int(float value) { return pipefit::emulator::with_bits_of<int>(value); }
inline float __fmul_rn(float a, float b) {
  const volatile float rounded = a * b;
  return rounded;
}
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

// As on the device, a NaN loses to a number.
template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b) {
  return T(a) < T(b) || b != b ? T(a) : T(b);
}

template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b) {
  return T(a) > T(b) || b != b ? T(a) : T(b);
}

// One thread runs at a time. There are none for floats, whose sums would depend on the order.
inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  return std::exchange(*address, *address + value);
}
inline int atomicMax(int* address, int value) {
  return std::exchange(*address, max(*address, value));
}

// NOLINTEND
