#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <mutex>

#include "runtime/cuda/handles.h"
#include "runtime/cuda/host_lane.h"
#include "runtime/cuda/kernel_clock.h"
#include "runtime/cuda/milestones.h"
#include "runtime/cuda/work_timer.h"
#include "runtime/device.h"
#include "runtime/labelled_error.h"

namespace pipefit::cuda {

// Other ranks, for which work on a lane may wait for ever. Any thread may call these.
class Peers {
 public:
  virtual ~Peers() = default;

  // Throws if transfers can no longer be trusted to end, or to be right.
  virtual void check() = 0;

  // Makes all transfers end, and tells the other ranks.
  virtual void cut_off() noexcept = 0;
};

// One GPU's streams, and the first error of their work. See Device for the contract.
class Lanes {
 public:
  explicit Lanes(int device);

  int device() const { return device_; }
  void make_current() const;
  cudaStream_t stream(Lane lane) const { return streams_[static_cast<size_t>(lane)].get(); }

  // Calls queue(stream) with the GPU current, unless work has failed. What it throws is a failure.
  // Time counts as spent in kernels from work that computes until work that may wait.
  enum class Work { kComputes, kMayWait, kOther };
  template <class Queue>
  void issue(Site site, Work work, const Queue& queue) {
    if (failed_) return;
    busy_.store(true, std::memory_order_relaxed);
    try {
      const Range range(site.label);
      prepare(site.lane, work);
      const bool is_timed = timer_.is_on() && site.task != kNone;
      if (is_timed) timer_.before(site, stream(site.lane));
      queue(stream(site.lane));
      if (is_timed) timer_.after(stream(site.lane));
    } catch (...) {
      fail_with(labelled_error(site.label));
    }
  }

  void launch_on_host(Site site, const Kernel& kernel, const KernelArgs& args);

  void announce(std::atomic<int>& reached, int task);
  void synchronize();
  void abandon() noexcept;
  Seconds kernel_seconds() const { return clock_.total(); }
  bool is_timing() const { return timer_.is_on(); }
  void start_timing();
  std::vector<TimedWork> stop_timing();

  // Whether work was issued since the last synchronize(). Any thread may ask.
  bool busy() const { return busy_; }

  // Null for none. No other thread may be in fail_with() meanwhile.
  void set_peers(Peers* peers);

  // From any thread. The first error is kept, and the peers are cut off.
  void fail_with(std::exception_ptr error) noexcept;

 private:
  // Names what is queued during its life, for profilers. Without one it costs a branch.
  class Range {
   public:
    explicit Range(const char* name);
    ~Range();
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
  };

  void prepare(Lane lane, Work work);
  bool idle() const;
  void await_idle() noexcept;

  int device_;
  HostLane host_;
  std::array<Owned<cudaStream_t>, kLaneCount> streams_;
  KernelClock clock_;
  Milestones milestones_;
  WorkTimer timer_;
  Peers* peers_ = nullptr;
  std::once_flag first_error_;
  std::exception_ptr error_;  // Written once, before failed_ is set.
  std::atomic<bool> failed_ = false;
  std::atomic<bool> busy_ = false;
};

}  // namespace pipefit::cuda
