#pragma once

#include <atomic>
#include <vector>

#include "runtime/cuda/handles.h"

namespace pipefit::cuda {

// Follows a stream's progress by events, which unlike callbacks do not hold it up. They are reused
// in every step.
class Milestones {
 public:
  explicit Milestones(cudaStream_t stream) : stream_(stream) {}

  void add(std::atomic<int>& reached, int value);

  // Stores the values of those that the stream has passed.
  void poll();

  void forget() { passed_ = used_ = 0; }

 private:
  struct Milestone {
    Owned<cudaEvent_t> event;
    std::atomic<int>* reached = nullptr;
    int value = 0;
  };

  cudaStream_t stream_;
  std::vector<Milestone> milestones_;
  size_t passed_ = 0, used_ = 0;
};

}  // namespace pipefit::cuda
