#pragma once

#include "kernels/cuda/status.h"
#include "kernels/kernel.h"

namespace pipefit::cuda {

// What the kernels of one GPU run with. It owns nothing. That GPU is current whenever a kernel is
// made or called, and a call only queues work on `stream`.
struct Context {
  cudaStream_t stream = nullptr;
  cublasHandle_t cublas = nullptr;  // Both handles are bound to the stream.
  cudnnHandle_t cudnn = nullptr;
  int multiprocessors = 1;
  int generation = 0;  // The major number of the compute capability.
};

// Queues one of our own kernels. Each is a plain __global__ function of one struct, defined in
// device/ and declared in a header there, so .cu files hold nothing but device code.
template <class Parameters>
void launch(const Context& context, void (*kernel)(Parameters), dim3 grid, dim3 block,
            Parameters parameters, size_t shared_bytes = 0) {
  void* arguments[] = {&parameters};
  // The headers of CUDA 11 cannot deduce this type.
  check(cudaLaunchKernel<void(Parameters)>(kernel, grid, block, arguments, shared_bytes,
                                           context.stream),
        "cudaLaunchKernel");
}

}  // namespace pipefit::cuda
