#pragma once

// Single elements of any type in host memory. T is double, or int64_t where integers must be exact.

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "ir/half.h"
#include "ir/tensor_type.h"

namespace pipefit {

// As static_cast, but defined for every float: out of range saturates, and NaN becomes 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, int64_t> && std::is_floating_point_v<From>) {
    if (std::isnan(value)) return 0;
    if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
    if (value < -0x1p63) return std::numeric_limits<int64_t>::min();
  }
  return static_cast<To>(value);
}

// Calls `function` with a zero of the C++ type that stores `dtype`, which is no half.
template <class Function>
auto with_element_type(DType dtype, Function function) {
  if (dtype == DType::kFloat32) return function(float{});
  if (dtype == DType::kFloat64) return function(double{});
  if (dtype == DType::kInt64) return function(int64_t{});
  return function(bool{});
}

// These copy bytes, because an output may overwrite an input of another type.
template <class T>
T load_element(DType dtype, const void* data, int64_t index) {
  if (is_half(dtype)) {
    uint16_t half = 0;
    std::memcpy(&half, static_cast<const uint16_t*>(data) + index, sizeof half);
    return convert<T>(dtype == DType::kBFloat16 ? from_bfloat16(half) : from_float16(half));
  }
  return with_element_type(dtype, [&](auto element) {
    std::memcpy(&element, static_cast<const decltype(element)*>(data) + index, sizeof element);
    return convert<T>(element);
  });
}

template <class T>
void store_element(DType dtype, void* data, int64_t index, T value) {
  if (is_half(dtype)) {
    const auto single = static_cast<float>(value);
    const uint16_t half = dtype == DType::kBFloat16 ? to_bfloat16(single) : to_float16(single);
    std::memcpy(static_cast<uint16_t*>(data) + index, &half, sizeof half);
    return;
  }
  with_element_type(dtype, [&](auto element) {
    element = convert<decltype(element)>(value);
    std::memcpy(static_cast<decltype(element)*>(data) + index, &element, sizeof element);
  });
}

// How many elements past the first lies number `index` in row-major order.
inline int64_t strided_offset(const Extents& shape, const Extents& strides, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace pipefit
