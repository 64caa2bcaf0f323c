#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"
#include "ir/units.h"

namespace pipefit {

// A bool is one byte, 0 or 1. The two halves are in no model: see ir/training/precision.h.
enum class DType { kFloat32, kFloat64, kInt64, kBool, kBFloat16, kFloat16 };

Bytes size_of(DType dtype);
std::string_view name_of(DType dtype);
std::string_view short_name_of(DType dtype);  // "fp32", "bf16"
inline bool is_half(DType dtype) { return dtype == DType::kBFloat16 || dtype == DType::kFloat16; }
inline bool is_float(DType dtype) { return dtype != DType::kInt64 && dtype != DType::kBool; }

using Shape = std::vector<Dim>;
using Extents = std::vector<int64_t>;  // A shape or strides with every dimension known.

Extents evaluate(const Shape& shape, const Bindings& bindings);
Dim element_count(std::span<const Dim> shape);
int64_t element_count(std::span<const int64_t> extents);
std::string text_of(const Shape& shape);  // "[batch, 256]"

// Row-major strides, in elements.
template <class Size>
std::vector<Size> dense_strides(const std::vector<Size>& shape) {
  std::vector<Size> strides(shape.size(), Size(1));
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// Whether the elements are row-major with no gaps. The stride of an axis of size 1 does not matter.
template <class Size>
bool is_dense(const std::vector<Size>& shape, const std::vector<Size>& strides) {
  Size expected(1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected = expected * shape[axis];
  }
  return true;
}

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  Bytes bytes(const Bindings& bindings) const;
  std::string text() const;  // "float32[batch, 256]"
  bool operator==(const TensorType&) const = default;
};

}  // namespace pipefit
