#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/binder.h"

namespace pipefit {

// Consecutive kernels of a task on the compute lane, which the device has joined into one.
struct Stretch {
  int first = 0, count = 0;  // Of the body's instructions.
  std::shared_ptr<const Kernel> joined;
};

// The stretches of a program's tasks, for one size of each micro-batch. Tasks that run a body at
// the same sizes and addresses share theirs.
class Stretches {
 public:
  Stretches() = default;
  Stretches(const Program& program, Binder& binder, Device& device,
            std::span<const Bindings> micro_batches);

  // In order. There are none if the task's micro-batch has other sizes now.
  std::span<const Stretch> of(int task, const Bindings& sizes) const;

 private:
  struct OfTask {
    int micro_batch = kNone;  // If its sizes matter.
    std::vector<Stretch> stretches;
  };

  std::vector<Bindings> sizes_;
  std::vector<std::shared_ptr<const BoundSizes>> bound_;  // Their kernels must outlive the joined.
  std::vector<OfTask> tasks_;
};

}  // namespace pipefit
