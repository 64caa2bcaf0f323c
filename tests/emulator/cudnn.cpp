// cuDNN's handles and convolutions. Its descriptors, version and error texts need no GPU, so those
// calls go to the real library.

#include <algorithm>
#include <bit>
#include <span>

#include "tests/emulator/cudnn_algorithms.h"
#include "tests/emulator/cudnn_handle.h"
#include "tests/emulator/product.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace pipefit::emulator {
namespace {

struct Direction {
  const char* name;
  Algorithms (*algorithms)(const Problem&);
  std::vector<float> (Problem::*compute)(const float*, const float*) const;
  Sizes Problem::* first;
  Sizes Problem::* second;
};

constexpr Direction kForward = {"cudnnConvolutionForward", forward_algorithms, &Problem::forward,
                                &Problem::x, &Problem::filter};
constexpr Direction kData = {"cudnnConvolutionBackwardData", backward_data_algorithms,
                             &Problem::backward_data, &Problem::filter, &Problem::y};
constexpr Direction kFilter = {"cudnnConvolutionBackwardFilter", backward_filter_algorithms,
                               &Problem::backward_filter, &Problem::x, &Problem::y};

// What every call about a convolution is given.
struct Request {
  const Direction& direction;
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t filter;
  cudnnConvolutionDescriptor_t convolution;
  cudnnTensorDescriptor_t y;

  cudnnStatus_t answer(const std::function<void(const Problem&)>& body) const {
    try {
      if (!handle || handle->device != current_device()) {
        throw Refusal{CUDNN_STATUS_BAD_PARAM, "the handle is null, or another device's"};
      }
      body(Problem(x, filter, convolution, y));
      return CUDNN_STATUS_SUCCESS;
    } catch (const Refusal& refusal) {
      return refuse(refusal.status, direction.name, refusal.reason);
    }
  }

  Algorithm find(const Problem& problem, int id) const {
    for (const Algorithm& algorithm : direction.algorithms(problem)) {
      if (algorithm.id == id && algorithm.supported) return algorithm;
    }
    throw Refusal{CUDNN_STATUS_NOT_SUPPORTED, "the algorithm does not support the problem"};
  }
};

cudnnStatus_t tell_count(cudnnHandle_t handle, int* count, int algorithms) {
  if (!handle || !count) return CUDNN_STATUS_BAD_PARAM;
  *count = algorithms;
  return CUDNN_STATUS_SUCCESS;
}

// The memory that it tells is too little: only the workspace query is exact.
template <class Result>
cudnnStatus_t rank(const Request& request, int requested, int* returned, Result* results) {
  return request.answer([&](const Problem& problem) {
    if (requested < 1 || !returned || !results) {
      throw Refusal{CUDNN_STATUS_BAD_PARAM, "there is no room for results"};
    }
    const Algorithms algorithms = request.direction.algorithms(problem);
    *returned = std::min<int>(requested, algorithms.size());
    std::ranges::transform(
        std::span(algorithms).first(*returned), results, [&](const Algorithm& a) {
          return Result{
              .algo = static_cast<decltype(Result::algo)>(a.id),
              .status = a.supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
              .time = -1,
              .memory = a.workspace / 2,
              .determinism = a.deterministic ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
              .mathType = problem.math};
        });
  });
}

cudnnStatus_t tell_workspace(const Request& request, int id, size_t* size) {
  if (!size) return CUDNN_STATUS_BAD_PARAM;
  return request.answer(
      [&](const Problem& problem) { *size = request.find(problem, id).workspace; });
}

// Unless told otherwise, a card may keep only TF32's ten bits; and atomic sums vary in the last.
void degrade(std::vector<float>& values, const Problem& problem, const Algorithm& algorithm,
             Dice dice) {
  if (problem.math == CUDNN_FMA_MATH && algorithm.deterministic) return;
  for (float& value : values) {
    auto bits = std::bit_cast<uint32_t>(value);
    if (problem.math != CUDNN_FMA_MATH) bits &= ~0x1fffU;
    if (!algorithm.deterministic) bits ^= dice.below(2);
    value = std::bit_cast<float>(bits);
  }
}

cudnnStatus_t run(const Request& request, int id, const void* alpha, const void* first,
                  const void* second, void* workspace, size_t size, const void* beta,
                  void* result) {
  return request.answer([&](const Problem& problem) {
    if (!alpha || !beta || !first || !second || !result) {
      throw Refusal{CUDNN_STATUS_BAD_PARAM, "a scalar or a tensor is null"};
    }
    const Algorithm algorithm = request.find(problem, id);
    if ((workspace ? size : 0) < algorithm.workspace) {
      throw Refusal{CUDNN_STATUS_BAD_PARAM, "the workspace is too small for the algorithm"};
    }
    const Blend blend = {*static_cast<const float*>(alpha), *static_cast<const float*>(beta)};
    const Dice dice = {request.handle->convolutions++};
    const auto work = [=, direction = request.direction] {
      scribble(workspace, algorithm.workspace);
      std::vector<float> values = (problem.*direction.compute)(
          device_floats(first, (problem.*direction.first).count(), "the first input"),
          device_floats(second, (problem.*direction.second).count(), "the second input"));
      degrade(values, problem, algorithm, dice);
      auto* to = const_cast<float*>(device_floats(result, values.size(), "the output"));
      for (size_t i = 0; i < values.size(); ++i) blend.store(values[i], to[i]);
    };
    if (enqueue(request.handle->stream, request.direction.name, work) != cudaSuccess) {
      throw Refusal{CUDNN_STATUS_EXECUTION_FAILED, "the stream takes no work"};
    }
  });
}

}  // namespace
}  // namespace pipefit::emulator

using namespace pipefit::emulator;
using Image = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  *handle = create_handle<cudnnContext>();
  return *handle ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  destroy_handle(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithmMaxCount(cudnnHandle_t handle, int* count) {
  return tell_count(handle, count, CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, Image x, Filter w,
                                                     Convolution convolution, Image y,
                                                     int requested, int* returned,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return rank({kForward, handle, x, w, convolution, y}, requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, Image x, Filter w,
                                                      Convolution convolution, Image y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* size) {
  return tell_workspace({kForward, handle, x, w, convolution, y}, algorithm, size);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Image x,
                                      const void* x_data, Filter w, const void* w_data,
                                      Convolution convolution, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t size, const void* beta, Image y,
                                      void* y_data) {
  return run({kForward, handle, x, w, convolution, y}, algorithm, alpha, x_data, w_data, workspace,
             size, beta, y_data);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithmMaxCount(cudnnHandle_t handle, int* count) {
  return tell_count(handle, count, CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, Filter w, Image dy, Convolution convolution, Image dx, int requested,
    int* returned, cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return rank({kData, handle, dx, w, convolution, dy}, requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t handle, Filter w, Image dy,
                                                           Convolution convolution, Image dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* size) {
  return tell_workspace({kData, handle, dx, w, convolution, dy}, algorithm, size);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w,
                                           const void* w_data, Image dy, const void* dy_data,
                                           Convolution convolution,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t size, const void* beta, Image dx, void* dx_data) {
  return run({kData, handle, dx, w, convolution, dy}, algorithm, alpha, w_data, dy_data, workspace,
             size, beta, dx_data);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithmMaxCount(cudnnHandle_t handle, int* count) {
  return tell_count(handle, count, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, Image x, Image dy, Convolution convolution, Filter dw, int requested,
    int* returned, cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return rank({kFilter, handle, x, dw, convolution, dy}, requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, Image x, Image dy, Convolution convolution, Filter dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* size) {
  return tell_workspace({kFilter, handle, x, dw, convolution, dy}, algorithm, size);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Image x,
                                             const void* x_data, Image dy, const void* dy_data,
                                             Convolution convolution,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t size, const void* beta,
                                             Filter dw, void* dw_data) {
  return run({kFilter, handle, x, dw, convolution, dy}, algorithm, alpha, x_data, dy_data,
             workspace, size, beta, dw_data);
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
