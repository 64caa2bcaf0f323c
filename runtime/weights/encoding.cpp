#include "runtime/weights/encoding.h"

#include <algorithm>
#include <array>
#include <functional>

#include "ir/element.h"

namespace pipefit {
namespace {

bool from_bool(uint8_t bits) { return bits != 0; }

int64_t from_uint64(uint64_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, std::numeric_limits<int64_t>::max()));
}

template <class Stored, auto kValueOf>
void decode(const std::byte* in, DType dtype, std::span<std::byte> out) {
  with_element_type(dtype, [&](auto element) {
    for (size_t i = 0; i < out.size() / sizeof element; ++i) {
      Stored stored;
      std::memcpy(&stored, in + i * sizeof stored, sizeof stored);
      element = convert<decltype(element)>(kValueOf(stored));
      std::memcpy(out.data() + i * sizeof element, &element, sizeof element);
    }
  });
}

using enum FileTensor::Kind;

template <class Stored, auto kValueOf = std::identity{}>
constexpr Encoding encoding(std::string_view code, FileTensor::Kind kind) {
  return {code, kind, sizeof(Stored), decode<Stored, kValueOf>};
}

constexpr std::array kEncodings = {encoding<double>("F64", kFloat),
                                   encoding<float>("F32", kFloat),
                                   encoding<uint16_t, from_float16>("F16", kFloat),
                                   encoding<uint16_t, from_bfloat16>("BF16", kFloat),
                                   encoding<int64_t>("I64", kInteger),
                                   encoding<int32_t>("I32", kInteger),
                                   encoding<int16_t>("I16", kInteger),
                                   encoding<int8_t>("I8", kInteger),
                                   encoding<uint64_t, from_uint64>("U64", kInteger),
                                   encoding<uint32_t>("U32", kInteger),
                                   encoding<uint16_t>("U16", kInteger),
                                   encoding<uint8_t>("U8", kInteger),
                                   encoding<uint8_t, from_bool>("BOOL", kBool)};

}  // namespace

bool Encoding::is_native(DType dtype) const {
  return (code == "F32" && dtype == DType::kFloat32) ||
         (code == "F64" && dtype == DType::kFloat64) || (code == "I64" && dtype == DType::kInt64);
}

const Encoding* find_encoding(std::string_view code) {
  const auto* found = std::ranges::find(kEncodings, code, &Encoding::code);
  return found == kEncodings.end() ? nullptr : found;
}

}  // namespace pipefit
