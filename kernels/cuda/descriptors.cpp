#include "kernels/cuda/descriptors.h"

namespace pipefit::cuda {
namespace {

template <class Descriptor>
std::shared_ptr<Descriptor> create(cudnnStatus_t (*make)(Descriptor**),
                                   cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* descriptor = nullptr;
  check(make(&descriptor), "creating a cuDNN descriptor");
  return {descriptor, [destroy](Descriptor* old) {
            check_release(destroy(old), "destroying a cuDNN descriptor");
          }};
}

Descriptors::Image image(int batch, int channels, int height, int width) {
  auto result = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(result.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, batch,
                                   channels, height, width),
        "cudnnSetTensor4dDescriptor");
  return result;
}

std::shared_ptr<cudnnFilterStruct> filter(const ConvolutionShape& s) {
  auto result = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  check(cudnnSetFilter4dDescriptor(result.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
                                   s.groups * s.outputs, s.inputs, s.down.taps, s.across.taps),
        "cudnnSetFilter4dDescriptor");
  return result;
}

}  // namespace

Descriptors::Descriptors(const ConvolutionShape& shape, DType factors)
    : tensors(
          image(shape.batch, shape.groups * shape.inputs, shape.down.input, shape.across.input),
          filter(shape),
          image(shape.batch, shape.groups * shape.outputs, shape.down.output, shape.across.output)),
      convolution(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)) {
  const ConvolutionAxis &down = shape.down, &across = shape.across;
  check(cudnnSetConvolution2dDescriptor(convolution.get(), down.padding, across.padding,
                                        down.stride, across.stride, down.dilation, across.dilation,
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        "cudnnSetConvolution2dDescriptor");
  check(cudnnSetConvolutionGroupCount(convolution.get(), shape.groups),
        "cudnnSetConvolutionGroupCount");
  // The default rounds the inputs to TF32 on Ampere and later, which has the range of bfloat16 and
  // more bits. A conversion is to float16.
  const cudnnMathType_t math = factors == DType::kFloat16    ? CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION
                               : factors == DType::kBFloat16 ? CUDNN_DEFAULT_MATH
                                                             : CUDNN_FMA_MATH;
  check(cudnnSetConvolutionMathType(convolution.get(), math), "cudnnSetConvolutionMathType");
}

}  // namespace pipefit::cuda
