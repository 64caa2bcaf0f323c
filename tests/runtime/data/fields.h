#pragma once

#include "runtime/data/dataset.h"

namespace pipefit {

// The labels come first, so that nothing can rely on the usual order.
inline constexpr size_t kLabels = 0;
inline constexpr size_t kInputIds = 1;

inline Schema language_model(int64_t length, int64_t vocabulary = 256) {
  const Dim sequence = Dim::symbol("sequence");
  return {{{"labels", DType::kInt64, {sequence}, vocabulary},
           {"input_ids", DType::kInt64, {sequence}, vocabulary}},
          {{"sequence", {{length, length}, length}}}};
}

// As a captured model that shifts its labels itself, for sequences of 2 to `longest` tokens.
inline constexpr size_t kMask = 2;

inline Schema captured_language_model(int64_t longest) {
  using Fallback = Input::Fallback;
  const Dim sequence = Dim::symbol("sequence");
  return {{{"labels", DType::kInt64, {sequence}, 256, -100, -100, Fallback::kSameTokens, kInputIds},
           {"input_ids", DType::kInt64, {sequence}, 256, {}, 9},
           {"attention_mask", DType::kInt64, {sequence}, 0, {}, 0, Fallback::kMask, kInputIds}},
          {{"sequence", {{2, longest}, 64}}}};
}

// At the sizes `dims`, or else at those of a step that has only this example.
template <class T = int64_t>
std::vector<T> read_field(const Dataset& data, const Draw& draw, size_t field, Bindings dims = {}) {
  if (dims.empty()) dims = data.schema().step_dims(data.dims(draw.example));
  std::vector<T> values(data.schema().fields[field].bytes(dims) / sizeof(T));
  std::vector<std::span<std::byte>> slots(data.schema().fields.size());
  slots[field] = std::as_writable_bytes(std::span(values));
  data.read(draw, dims, slots);
  return values;
}

}  // namespace pipefit
