#pragma once

#include "kernels/kernel.h"
#include "runtime/cuda/handles.h"

namespace pipefit::cuda {

// Device::join(), as a CUDA graph of what `calls` queues on the stream. The graph has taken its
// memory when this returns. Empty if the driver or a library refuses, or little memory is free.
Kernel capture_graph(cudaStream_t stream, const std::function<void()>& calls);

}  // namespace pipefit::cuda
