#include "kernels/cuda/layout.h"

#include <algorithm>

#include "ir/error.h"

namespace pipefit::cuda {

std::vector<StridedAxis> merged_axes(const std::vector<TensorSpec>& inputs,
                                     const TensorSpec& output) {
  std::vector<StridedAxis> axes;
  for (size_t index = output.shape.size(); index-- > 0;) {
    StridedAxis axis{.size = output.shape[index]};
    if (axis.size == 1) continue;
    for (size_t i = 0; i < inputs.size(); ++i) axis.strides[i] = inputs[i].strides[index];
    axis.strides[Map::kOutput] = output.strides[index];
    const auto follows = [&](int64_t outer, int64_t inner) {
      return outer == inner * axes.back().size;
    };
    if (!axes.empty() && std::ranges::equal(axis.strides, axes.back().strides, follows)) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.emplace_back();
  if (std::ssize(axes) > Map::kMostAxes) {
    reject(
        "a tensor's layout has {} separate axes, but GPU kernels handle at most {}. "
        "Reshape it to fewer axes before it is permuted or broadcast",
        axes.size(), Map::kMostAxes);
  }
  return axes;
}

Storage storage_of(DType dtype) {
  if (dtype == DType::kFloat32) return Storage::kFloat32;
  if (dtype == DType::kFloat64) return Storage::kFloat64;
  if (is_half(dtype)) return dtype == DType::kBFloat16 ? Storage::kBFloat16 : Storage::kFloat16;
  return dtype == DType::kInt64 ? Storage::kInt64 : Storage::kBool;
}

}  // namespace pipefit::cuda
