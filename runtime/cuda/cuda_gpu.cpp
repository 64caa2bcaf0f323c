#include "runtime/cuda/cuda_gpu.h"

#include <array>

#include "ir/error.h"
#include "ir/ops/window.h"
#include "kernels/cuda/kernels.h"
#include "runtime/cuda/connect.h"
#include "runtime/cuda/graphs.h"

namespace pipefit::cuda {

using Work = Lanes::Work;

CudaGpu::CudaGpu(int device, std::string bus_id)
    : bus_id_(std::move(bus_id)),
      lanes_(device),
      cublas_(make_cublas(lanes_.stream(Lane::kCompute))),
      cudnn_(make_cudnn(lanes_.stream(Lane::kCompute))),
      kernels_(cuda_kernels({
          .stream = lanes_.stream(Lane::kCompute),
          .cublas = cublas_.get(),
          .cudnn = cudnn_.get(),
          .multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount, device),
          .generation = device_attribute(cudaDevAttrComputeCapabilityMajor, device),
      })) {}

Device::Memory CudaGpu::allocate(const Needs& needs) {
  if (arena_) fail("a device's memory is allocated only once");
  lanes_.make_current();
  pinned_ = pinned_zeros(needs.pinned);
  events_.resize(needs.events);
  for (Owned<cudaEvent_t>& event : events_) event = make_event(cudaEventDisableTiming);
  arena_ = device_zeros(needs.arena, lanes_.stream(Lane::kCompute), "the plan's arena");
  synchronize();
  return {arena_.get(), pinned_.get()};
}

Kernel CudaGpu::make_kernel(const KernelSpec& spec) {
  const auto maker = kernels_.find(spec.op);
  if (maker == kernels_.end()) fail("the CUDA back end has no kernel for the op '{}'", spec.op);
  lanes_.make_current();
  return maker->second(spec);
}

Kernel CudaGpu::make_host_kernel(const KernelSpec& spec) {
  const auto maker = host_kernels_.find(spec.op);
  if (maker == host_kernels_.end()) fail("this GPU's host has no kernel for the op '{}'", spec.op);
  return maker->second(spec);
}

void CudaGpu::launch(Site site, const Kernel& kernel, const KernelArgs& args) {
  if (site.lane == Lane::kHost) {
    lanes_.launch_on_host(site, kernel, args);
    return;
  }
  lanes_.issue(site, Work::kComputes, [&](cudaStream_t) {
    if (site.lane != Lane::kCompute) fail("a GPU runs kernels only on its compute lane");
    kernel(args);
  });
}

Kernel CudaGpu::join(const std::function<void()>& calls) {
  lanes_.make_current();
  return capture_graph(lanes_.stream(Lane::kCompute), calls);
}

// A copy with memory that is not pinned may hold the caller, but a step has none.
void CudaGpu::copy(Site site, std::byte* to, const std::byte* from, Bytes size) {
  if (size == 0 || to == from) return;
  lanes_.issue(site, Work::kOther, [&](cudaStream_t stream) {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  });
}

void CudaGpu::record(Lane lane, int event) {
  lanes_.issue({lane, "a record of an event"}, Work::kOther, [&](cudaStream_t stream) {
    check(cudaEventRecord(events_.at(event).get(), stream), "cudaEventRecord");
  });
}

// CUDA takes the record that is the latest at this call, so the event is free to be recorded again.
void CudaGpu::wait(Lane lane, int event) {
  lanes_.issue({lane, "a wait for an event"}, Work::kMayWait, [&](cudaStream_t stream) {
    check(cudaStreamWaitEvent(stream, events_.at(event).get(), 0), "cudaStreamWaitEvent");
  });
}

Bytes CudaGpu::free_memory() const {
  lanes_.make_current();
  return free_device_memory();
}

void CudaGpu::load_convolutions() {
  // Here the image, the filter and the result all have one shape.
  const Extents shape = {8, 8, 3, 3};
  const TensorSpec tensor{DType::kFloat32, shape, dense_strides(shape)};
  Attributes attributes = Window{.size = {3, 3}, .padding = {1, 1}}.attributes();
  attributes.set_dim("groups", 1).set_dims("shape", {shape.begin(), shape.end()});

  constexpr Bytes kPart = 4 * kMiB;
  lanes_.make_current();
  const DeviceMemory memory =
      device_zeros(3 * kPart, lanes_.stream(Lane::kCompute), "the first use of cuDNN");
  const std::array<const void*, 2> inputs = {memory.get(), memory.get()};
  const std::array<void*, 1> outputs = {memory.get() + kPart};
  for (const char* op : {"conv2d", "conv2d_backward", "conv2d_weight_backward"}) {
    const Kernel kernel = make_kernel({op, attributes, {tensor, tensor}, {tensor}, false, kPart});
    launch({Lane::kCompute, "the first use of cuDNN"}, kernel,
           {inputs, outputs, memory.get() + 2 * kPart});
    synchronize();
  }
}

std::unique_ptr<Transport> CudaGpu::connect(World& world, const Connections& connections) {
  return connect_with_nccl(lanes_, bus_id_, world, connections);
}

}  // namespace pipefit::cuda
