#pragma once

// Owners of CUDA's resources. Each belongs to the GPU that is current when it is made.

#include <cstddef>
#include <memory>
#include <string_view>

#include "ir/units.h"
#include "kernels/cuda/status.h"

namespace pipefit::cuda {

struct Release {
  void operator()(cudaStream_t stream) const;
  void operator()(cudaEvent_t event) const;
  void operator()(cudaGraph_t graph) const;
  void operator()(cudaGraphExec_t graph) const;
  void operator()(cublasHandle_t handle) const;
  void operator()(cudnnHandle_t handle) const;
};
struct FreeDevice {
  void operator()(std::byte* memory) const;
};
struct FreePinned {
  void operator()(std::byte* memory) const;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;
using DeviceMemory = std::unique_ptr<std::byte, FreeDevice>;
using PinnedMemory = std::unique_ptr<std::byte, FreePinned>;

enum class Priority { kLow, kHigh };

// It never waits for the default stream.
Owned<cudaStream_t> make_stream(Priority priority);
Owned<cudaEvent_t> make_event(unsigned flags);
Owned<cublasHandle_t> make_cublas(cudaStream_t stream);
Owned<cudnnHandle_t> make_cudnn(cudaStream_t stream);

// The memory is zeros for work that follows on the stream.
DeviceMemory device_zeros(Bytes size, cudaStream_t stream, std::string_view purpose);
PinnedMemory pinned_zeros(Bytes size);

Bytes free_device_memory();
int device_attribute(cudaDeviceAttr attribute, int device);

}  // namespace pipefit::cuda
