#pragma once

#include <memory>
#include <tuple>

#include "kernels/cuda/context.h"
#include "kernels/cuda/device/convolution.h"

namespace pipefit::cuda {

// cuDNN allows a tensor "2 Giga-elements". This is the lower reading of that.
inline constexpr int64_t kLargestCudnnTensor = 2'000'000'000;

// What cuDNN is told of a convolution on float32 operands. Copies share the handles.
struct Descriptors {
  using Image = std::shared_ptr<cudnnTensorStruct>;

  // No tensor of the shape may be empty, and no size or tensor larger than kLargestCudnnTensor.
  // Tensor cores are allowed only if `factors` is a half.
  explicit Descriptors(const ConvolutionShape& shape, DType factors = DType::kFloat32);

  std::tuple<Image, std::shared_ptr<cudnnFilterStruct>, Image> tensors;  // x, the weight and y.
  std::shared_ptr<cudnnConvolutionStruct> convolution;
};

}  // namespace pipefit::cuda
