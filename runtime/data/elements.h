#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "ir/element.h"

namespace pipefit {

// Fills `out`, which need not be aligned, with element(0), element(1) and so on, in that order,
// converted to `dtype`.
template <class Element>
void fill_elements(DType dtype, std::span<std::byte> out, Element element) {
  with_element_type(dtype, [&](auto value) {
    for (size_t index = 0; index < out.size() / sizeof value; ++index) {
      value = convert<decltype(value)>(element(index));
      std::memcpy(out.data() + index * sizeof value, &value, sizeof value);
    }
  });
}

inline void fill_with(DType dtype, std::span<std::byte> out, int64_t value) {
  fill_elements(dtype, out, [value](size_t) { return value; });
}

}  // namespace pipefit
