#pragma once

// Elements of the types that the emulated libraries take.

#include <cstdint>

#include "ir/half.h"

namespace pipefit::emulator {

enum class Format { kFloat32, kBFloat16, kFloat16 };

inline int size_of(Format format) { return format == Format::kFloat32 ? 4 : 2; }

inline float load(Format format, const void* data, int64_t index) {
  if (format == Format::kFloat32) return static_cast<const float*>(data)[index];
  const uint16_t half = static_cast<const uint16_t*>(data)[index];
  return format == Format::kBFloat16 ? from_bfloat16(half) : from_float16(half);
}

inline void store(Format format, void* data, int64_t index, float value) {
  if (format == Format::kFloat32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] =
        format == Format::kBFloat16 ? to_bfloat16(value) : to_float16(value);
  }
}

}  // namespace pipefit::emulator
