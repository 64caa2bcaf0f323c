#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/handles.h"
#include "runtime/cuda/lanes.h"
#include "runtime/gpu.h"

namespace pipefit::cuda {

class CudaGpu : public Gpu {
 public:
  CudaGpu(int device, std::string bus_id);
  ~CudaGpu() override { lanes_.abandon(); }

  Memory allocate(const Needs& needs) override;
  Kernel make_kernel(const KernelSpec& spec) override;
  Kernel make_host_kernel(const KernelSpec& spec) override;
  void launch(Site site, const Kernel& kernel, const KernelArgs& args) override;
  bool joins_kernels() const override { return !lanes_.is_timing(); }
  Kernel join(const std::function<void()>& calls) override;
  void copy(Site site, std::byte* to, const std::byte* from, Bytes size) override;
  void record(Lane lane, int event) override;
  void wait(Lane lane, int event) override;
  void announce(std::atomic<int>& reached, int task) override { lanes_.announce(reached, task); }
  void synchronize() override { lanes_.synchronize(); }
  void abandon() noexcept override { lanes_.abandon(); }
  Seconds kernel_seconds() const override { return lanes_.kernel_seconds(); }
  void start_timing() override { lanes_.start_timing(); }
  std::vector<TimedWork> stop_timing() override { return lanes_.stop_timing(); }

  Bytes free_memory() const override;
  void set_host_kernels(KernelTable kernels) override { host_kernels_ = std::move(kernels); }
  void load_convolutions() override;
  std::unique_ptr<Transport> connect(World& world, const Connections& connections) override;

 private:
  std::string bus_id_;
  Lanes lanes_;  // It makes the GPU current for the members below.
  Owned<cublasHandle_t> cublas_;
  Owned<cudnnHandle_t> cudnn_;
  KernelTable kernels_, host_kernels_;
  DeviceMemory arena_;
  PinnedMemory pinned_;
  std::vector<Owned<cudaEvent_t>> events_;
};

}  // namespace pipefit::cuda
