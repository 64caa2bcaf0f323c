#pragma once

#include <string>
#include <vector>

#include "ir/units.h"

namespace pipefit {

enum Pass { kForwardPass, kBackwardPass, kPassCount };

struct PassTask {
  Pass pass = kForwardPass;
  int micro_batch = 0;
};

// The order of each stage's tasks. Within a pass, micro-batches ascend.
struct Schedule {
  std::string name;
  int micro_batches = 1;
  std::vector<std::vector<PassTask>> stages;

  // The most micro-batches that have begun their forward pass there and not ended their backward.
  int in_flight(StageId stage) const;
};

// After filling the pipeline, each stage alternates one forward and one backward task.
Schedule one_forward_one_backward(int stages, int micro_batches);

// Its in_flight(), without making it.
int in_flight_under_1f1b(StageId stage, int stages, int micro_batches);

// For an evaluation.
Schedule forward_only(int stages, int micro_batches);

}  // namespace pipefit
