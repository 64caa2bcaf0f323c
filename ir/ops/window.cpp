#include "ir/ops/window.h"

#include <algorithm>

namespace pipefit {

Window Window::of(const Attributes& attributes) {
  const auto pair = [&](const std::string& name, int64_t least) -> Pair {
    const Extents values = attributes.integers(name);
    require(values.size() == 2 && std::ranges::min(values) >= least,
            "the " + name + " must be two integers of at least " + std::to_string(least));
    return {values[0], values[1]};
  };
  return {pair("size", 1), pair("stride", 1), pair("padding", 0), pair("dilation", 1)};
}

Attributes Window::attributes() const {
  Attributes result;
  result.set_dims("size", {size[0], size[1]}).set_dims("stride", {stride[0], stride[1]});
  result.set_dims("padding", {padding[0], padding[1]});
  return result.set_dims("dilation", {dilation[0], dilation[1]});
}

int64_t Window::reach(size_t axis) const {
  return checked_add(checked_multiply(dilation[axis], size[axis] - 1), 1);
}

Shape Window::output(const Shape& input, const Dim& channels, Rounding rounding) const {
  require(input.size() == 4, "the input must be [batch, channels, height, width]");
  Shape shape = {input[0], channels};
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t overhang =
        rounding == Rounding::kUp ? std::min(stride[axis], reach(axis) - padding[axis]) - 1 : 0;
    const Dim last_start = input[2 + axis] + Dim(2) * padding[axis] + overhang - reach(axis);
    require(!last_start.is_constant() || last_start.constant() >= 0,
            "the window is larger than the image");
    shape.push_back(floor_div(last_start, stride[axis]) + 1);
  }
  return shape;
}

}  // namespace pipefit
