#pragma once

// cuDNN 9's graphs of operations, as far as attention needs them.

#include <memory>
#include <vector>

#include "kernels/cuda/context.h"

namespace pipefit::cuda {

using Backend = std::shared_ptr<void>;  // A descriptor.

// A graph with an engine. Copies share it.
struct CudnnPlan {
  Backend plan;
  Bytes workspace = 0;
  std::vector<int64_t> ids;  // Of the tensors in memory, and then of the scalars.
  std::vector<float> scalars;

  // The addresses come in the order in which the tensors were stored(), aligned to 16 bytes.
  void run(cudnnHandle_t cudnn, std::vector<void*> addresses, std::byte* scratch) const;
};

class CudnnGraph {
 public:
  // All have four axes. One that is not stored or a scalar exists only inside the kernel.
  struct Tensor {
    Backend descriptor;
    Extents shape;
  };

  Tensor stored(cudnnDataType_t type, const Extents& shape, const Extents& strides);
  Tensor inner(const Extents& shape, cudnnDataType_t type = CUDNN_DATA_FLOAT);
  Tensor inner(cudnnDataType_t type, const Extents& shape, const Extents& strides);
  Tensor scalar(float value);

  // Each adds an operation that computes `result`, and returns that.
  Tensor product(const Tensor& a, const Tensor& b, Tensor result);
  Tensor reduce(cudnnReduceTensorOp_t how, const Tensor& x, Tensor result);
  Tensor reshape(const Tensor& x, Tensor result);
  Tensor index(int64_t axis, const Tensor& x, Tensor result);
  Tensor map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, Tensor result);
  Tensor map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs) {
    return map(mode, inputs, inner(inputs[0].shape));
  }

  // With the first deterministic engine of cuDNN's heuristic that builds. Its `plan` is null if
  // there is none, as for a card or a size that cuDNN does not cover.
  CudnnPlan build(cudnnHandle_t cudnn) const;

 private:
  enum class Place { kMemory, kInside, kByValue };

  Tensor add_tensor(Place place, cudnnDataType_t type, const Extents& shape,
                    const Extents& strides);
  Tensor add_map(const Backend& how, const std::vector<Tensor>& inputs, Tensor result);

  int64_t last_id_ = 0;
  std::vector<int64_t> stored_ids_, scalar_ids_;
  std::vector<float> scalars_;
  std::vector<Backend> operations_, parts_;
};

}  // namespace pipefit::cuda
