#include "runtime/cuda/handles.h"

#include <algorithm>
#include <cstring>

#include "ir/error.h"
#include "runtime/data/parallel.h"

namespace pipefit::cuda {

void Release::operator()(cudaStream_t stream) const {
  check_release(cudaStreamDestroy(stream), "cudaStreamDestroy");
}
void Release::operator()(cudaEvent_t event) const {
  check_release(cudaEventDestroy(event), "cudaEventDestroy");
}
void Release::operator()(cudaGraph_t graph) const {
  check_release(cudaGraphDestroy(graph), "cudaGraphDestroy");
}
void Release::operator()(cudaGraphExec_t graph) const {
  check_release(cudaGraphExecDestroy(graph), "cudaGraphExecDestroy");
}
void Release::operator()(cublasHandle_t handle) const {
  check_release(cublasDestroy(handle), "cublasDestroy");
}
void Release::operator()(cudnnHandle_t handle) const {
  check_release(cudnnDestroy(handle), "cudnnDestroy");
}
void FreeDevice::operator()(std::byte* memory) const {
  check_release(cudaFree(memory), "cudaFree");
}
void FreePinned::operator()(std::byte* memory) const {
  check_release(cudaFreeHost(memory), "cudaFreeHost");
}

Owned<cudaStream_t> make_stream(Priority priority) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::kHigh ? greatest : least),
        "cudaStreamCreateWithPriority");
  return Owned<cudaStream_t>(stream);
}

Owned<cudaEvent_t> make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
  return Owned<cudaEvent_t>(event);
}

Owned<cublasHandle_t> make_cublas(cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "cublasCreate");
  Owned<cublasHandle_t> owned(handle);
  check(cublasSetStream(handle, stream), "cublasSetStream");
  return owned;
}

Owned<cudnnHandle_t> make_cudnn(cudaStream_t stream) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "cudnnCreate");
  Owned<cudnnHandle_t> owned(handle);
  check(cudnnSetStream(handle, stream), "cudnnSetStream");
  return owned;
}

DeviceMemory device_zeros(Bytes size, cudaStream_t stream, std::string_view purpose) {
  const size_t length = std::max<Bytes>(size, 1);
  void* start = nullptr;
  const cudaError_t status = cudaMalloc(&start, length);
  if (status == cudaErrorMemoryAllocation) {
    fail(
        "cannot get {} of GPU memory for {}: {} is free. Stop other programs on this GPU "
        "(nvidia-smi lists them), or plan for the memory that is free with --devices auto",
        format_bytes(size), purpose, format_bytes(free_device_memory()));
  }
  check(status, "cudaMalloc");
  DeviceMemory memory(static_cast<std::byte*>(start));
  check(cudaMemsetAsync(start, 0, length, stream), "cudaMemsetAsync");
  return memory;
}

PinnedMemory pinned_zeros(Bytes size) {
  const size_t length = std::max<Bytes>(size, 1);
  void* start = nullptr;
  const cudaError_t status = cudaHostAlloc(&start, length, cudaHostAllocDefault);
  if (status != cudaSuccess) {
    fail(
        "cannot pin {} of host memory for a GPU's inputs, results and offloaded state: {}. Free "
        "some host memory, or plan for less of it with --host-memory, --offload none or a "
        "smaller --batch",
        format_bytes(size), cudaGetErrorString(status));
  }
  PinnedMemory memory(static_cast<std::byte*>(start));
  in_parallel(size, 256 * kMiB,
              [&](Bytes first, Bytes end) { std::memset(memory.get() + first, 0, end - first); });
  return memory;
}

Bytes free_device_memory() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<Bytes>(free);
}

int device_attribute(cudaDeviceAttr attribute, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace pipefit::cuda
