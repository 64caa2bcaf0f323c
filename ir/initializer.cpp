#include "ir/initializer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/random.h"

namespace pipefit {
namespace {

// In (0, 1).
double unit(uint64_t bits) { return (static_cast<uint32_t>(bits) + 0.5) * 0x1p-32; }

double draw(Initializer::Kind kind, uint64_t bits) {
  if (kind == Initializer::Kind::kConstant) return 1;
  if (kind == Initializer::Kind::kUniform) return 2 * unit(bits) - 1;
  // In float32, which is twice as fast: these draws are much of a small model's start-up.
  const auto angle = static_cast<float>(2 * std::numbers::pi * unit(bits >> 32));
  return std::sqrt(-2.0 * std::log(static_cast<float>(unit(bits)))) * std::cos(angle);
}

}  // namespace

void initial_values(const Initializer& initializer, int64_t seed, std::string_view name,
                    DType dtype, int64_t first, std::span<std::byte> out) {
  const Bytes size = size_of(dtype);
  if (initializer.kind == Initializer::Kind::kStored) reject("the weight {} has no values", name);
  if (initializer.kind == Initializer::Kind::kGiven) {
    if (first * size + std::ssize(out) > std::ssize(*initializer.given)) {
      reject("the weight {} has too few values", name);
    }
    std::copy_n(initializer.given->begin() + first * size, out.size(), out.begin());
    return;
  }
  if (!is_float(dtype) && initializer.kind != Initializer::Kind::kConstant) {
    fail("{} is not a float type", name_of(dtype));
  }
  uint64_t key = fold_key(0, seed);
  for (const char letter : name) key = fold_key(key, static_cast<unsigned char>(letter));
  for (int64_t i = 0; i < std::ssize(out) / size; ++i) {
    store_element(dtype, out.data(), i,
                  initializer.scale * draw(initializer.kind, fold_key(key, first + i)));
  }
}

}  // namespace pipefit
