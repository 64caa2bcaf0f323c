#include "runtime/cuda/milestones.h"

namespace pipefit::cuda {

void Milestones::add(std::atomic<int>& reached, int value) {
  if (used_ == milestones_.size()) milestones_.push_back({make_event(cudaEventDisableTiming)});
  Milestone& next = milestones_[used_];
  next.reached = &reached;
  next.value = value;
  check(cudaEventRecord(next.event.get(), stream_), "cudaEventRecord");
  ++used_;
  poll();
}

void Milestones::poll() {
  for (; passed_ < used_; ++passed_) {
    const Milestone& next = milestones_[passed_];
    // A failure is for whoever waits for the stream to report.
    if (cudaEventQuery(next.event.get()) != cudaSuccess) return;
    *next.reached = next.value;
  }
}

}  // namespace pipefit::cuda
