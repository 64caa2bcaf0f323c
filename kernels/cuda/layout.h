#pragma once

// What kernels that take operands of any type and strides are told about them.

#include <array>
#include <vector>

#include "kernels/cuda/device/map.h"
#include "kernels/kernel.h"

namespace pipefit::cuda {

struct StridedAxis {
  int64_t size = 1;
  std::array<int64_t, Map::kOperands> strides{};
};

// The axes of the output's shape: innermost first, and at least one. Those that are adjacent in
// every operand become one. Throws InputError if more than Map::kMostAxes remain.
std::vector<StridedAxis> merged_axes(const std::vector<TensorSpec>& inputs,
                                     const TensorSpec& output);

Storage storage_of(DType dtype);

}  // namespace pipefit::cuda
