#pragma once

// The element types of safetensors that can be read.

#include <span>
#include <string_view>

#include "runtime/weights/reader.h"

namespace pipefit {

struct Encoding {
  std::string_view code;
  FileTensor::Kind kind;
  Bytes size;  // Of an element.

  // Fills `out` with elements of `dtype`, from as many of this type at `in`.
  void (*decode)(const std::byte* in, DType dtype, std::span<std::byte> out);

  // Whether the bytes are valid elements of `dtype` as they are. A file's bools may not be 0 or 1.
  bool is_native(DType dtype) const;
};

const Encoding* find_encoding(std::string_view code);  // Or null.

}  // namespace pipefit
