#pragma once

#include <memory>
#include <vector>

#include "runtime/device.h"
#include "runtime/thread_lanes.h"

namespace pipefit {

// A device whose arena is host memory and whose lanes are threads.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(KernelTable kernels) : kernels_(std::move(kernels)) {}

  Memory allocate(const Needs& needs) override;
  Kernel make_kernel(const KernelSpec& spec) override;
  Kernel make_host_kernel(const KernelSpec& spec) override { return make_kernel(spec); }
  void launch(Site site, const Kernel& kernel, const KernelArgs& args) override;
  void copy(Site site, std::byte* to, const std::byte* from, Bytes size) override;
  void record(Lane lane, int event) override { events_.at(event) = lanes_.mark(lane); }
  void wait(Lane lane, int event) override { lanes_.wait(lane, events_.at(event)); }
  void announce(std::atomic<int>& reached, int task) override {
    lanes_.run({Lane::kCompute, "the start of a task"}, [&reached, task] { reached = task; });
  }
  void synchronize() override { lanes_.synchronize(); }
  void abandon() noexcept override { lanes_.abandon(); }
  Seconds kernel_seconds() const override { return lanes_.kernel_seconds(); }
  void start_timing() override { lanes_.start_timing(); }
  std::vector<TimedWork> stop_timing() override { return lanes_.stop_timing(); }

  // For a transport: work that runs on these may touch the arena.
  ThreadLanes& lanes() { return lanes_; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;

  static Mapping map_zeros(Bytes size, std::string_view purpose);

  KernelTable kernels_;
  Mapping arena_, pinned_;
  std::vector<ThreadLanes::Mark> events_;  // The latest record of each.
  ThreadLanes lanes_;                      // Last, so that it stops before the memory goes.
};

}  // namespace pipefit
