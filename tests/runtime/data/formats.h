#pragma once

#include <zlib.h>

#include <cmath>
#include <string>
#include <vector>

#include "runtime/data/schema.h"

namespace pipefit {

inline std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string big_endian_32(uint32_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

inline std::string bytes_of(const std::vector<int>& values) {
  return {values.begin(), values.end()};
}

inline std::string idx(const Extents& shape, const std::vector<int>& bytes, int code = 8) {
  std::string file = bytes_of({0, 0, code, static_cast<int>(shape.size())});
  for (const int64_t size : shape) file += big_endian_32(size);
  return file + bytes_of(bytes);
}

// The image is field 0, and the label field 1.
inline Schema classifier(Shape image, int64_t classes = 10) {
  return {{{"images", DType::kFloat32, std::move(image)}, {"labels", DType::kInt64, {}, classes}}};
}

// From [0, 1] back to bytes.
inline std::vector<int> levels(const std::vector<float>& values) {
  std::vector<int> result;
  result.reserve(values.size());
  for (const float value : values) result.push_back(static_cast<int>(std::lround(value * 255)));
  return result;
}

}  // namespace pipefit
