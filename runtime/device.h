#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "kernels/kernel.h"
#include "runtime/timed_work.h"

namespace pipefit {

// One device's memory and lanes. One thread drives it. Launches, copies, records and waits only
// queue work, though a full queue may hold the caller until earlier work is done.
class Device {
 public:
  struct Needs {
    Bytes arena = 0;
    Bytes pinned = 0;
    int events = 0;
  };
  struct Memory {
    std::byte* arena = nullptr;  // Host code may compute addresses in it, but never touch them.
    std::byte* pinned = nullptr;
  };

  virtual ~Device() = default;

  // Once, at start-up. Both spaces are zeros, aligned to kAlignment, and last as long as the
  // device.
  virtual Memory allocate(const Needs& needs) = 0;

  // For the compute lane, and for the host lane.
  virtual Kernel make_kernel(const KernelSpec& spec) = 0;
  virtual Kernel make_host_kernel(const KernelSpec& spec) = 0;

  // The addresses in `args` are copied. The kernel must last until the work is done.
  virtual void launch(Site site, const Kernel& kernel, const KernelArgs& args) = 0;

  // Whether joined kernels are worth launching now. They are not while each kernel is timed.
  virtual bool joins_kernels() const { return false; }

  // At start-up: one kernel for the compute lane, which needs no arguments and does what `calls`
  // does. That calls kernels of this device which have run before, and is not kept. The result is
  // empty if the device cannot join them.
  virtual Kernel join(const std::function<void()>& /*calls*/) { return {}; }

  // Between any two of the arena, pinned memory and other host memory.
  virtual void copy(Site site, std::byte* to, const std::byte* from, Bytes size) = 0;

  // See Record and Wait in ir/program.h.
  virtual void record(Lane lane, int event) = 0;
  virtual void wait(Lane lane, int event) = 0;

  // Sets `reached` to `task` once the compute lane has come this far, or soon after. It must last
  // until the lanes are idle.
  virtual void announce(std::atomic<int>& reached, int task) = 0;

  // Returns when all lanes are idle. Once work has failed, no more is run, and every call of this
  // throws that first error.
  virtual void synchronize() = 0;

  // Drops or interrupts unfinished work, which counts as a failure, and waits for idle lanes.
  virtual void abandon() noexcept = 0;

  // The time that the compute lane has spent in kernels so far. Call it when the lanes are idle.
  virtual Seconds kernel_seconds() const = 0;

  // The times of the kernels, copies and transfers of steps between these two calls, in order for
  // each lane. Call them when the lanes are idle.
  virtual void start_timing() = 0;
  virtual std::vector<TimedWork> stop_timing() = 0;
};

}  // namespace pipefit
