#pragma once

#include <array>

#include "ir/op.h"

namespace pipefit {

// How a filter or a pool slides over an image. Each pair is {height, width}. Output position p
// and tap t meet the input at p * stride - padding + t * dilation.
struct Window {
  using Pair = std::array<int64_t, 2>;

  Pair size = {1, 1};
  Pair stride = {1, 1};
  Pair padding = {0, 0};  // On both sides.
  Pair dilation = {1, 1};

  // As the attributes {size, stride, padding, dilation}. Reading checks them.
  static Window of(const Attributes& attributes);
  Attributes attributes() const;

  // How many pixels lie from the first tap to the last.
  int64_t reach(size_t axis) const;

  // kDown keeps only the windows that fit the padded input. kUp adds one that hangs over its end,
  // if pixels are left over and it starts before the padding at that end.
  enum class Rounding { kDown, kUp };

  // [batch, channels, height, width] of the output.
  Shape output(const Shape& input, const Dim& channels, Rounding rounding = Rounding::kDown) const;
};

// For Op::works_along, where each plane of the images is treated alone.
inline bool along_height_and_width(const Signature&, InputAxis at) { return at.axis >= 2; }

}  // namespace pipefit
