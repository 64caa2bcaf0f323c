#include "ir/tensor_type.h"

#include <array>
#include <numeric>

namespace pipefit {
namespace {

struct DTypeFacts {
  std::string_view name, short_name;
  Bytes size;
};

// In the order of DType.
constexpr auto kDTypes = std::to_array<DTypeFacts>({{"float32", "fp32", 4},
                                                    {"float64", "fp64", 8},
                                                    {"int64", "i64", 8},
                                                    {"bool", "bool", 1},
                                                    {"bfloat16", "bf16", 2},
                                                    {"float16", "fp16", 2}});

}  // namespace

Bytes size_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).size; }

std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }

std::string_view short_name_of(DType dtype) {
  return kDTypes.at(static_cast<size_t>(dtype)).short_name;
}

Extents evaluate(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(bindings));
  return extents;
}

Dim element_count(std::span<const Dim> shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>());
}

int64_t element_count(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, checked_multiply);
}

std::string text_of(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + dim.text();
  return "[" + text + "]";
}

Bytes TensorType::bytes(const Bindings& bindings) const {
  Bytes total = size_of(dtype);
  for (const Dim& dim : shape) total = checked_multiply(total, dim.evaluate(bindings));
  return total;
}

std::string TensorType::text() const { return std::string(name_of(dtype)) + text_of(shape); }

}  // namespace pipefit
