#include "partition/schedule/schedule.h"

#include <algorithm>

namespace pipefit {

int Schedule::in_flight(StageId stage) const {
  int now = 0;
  int most = 0;
  for (const PassTask& task : stages[stage]) {
    now += task.pass == kForwardPass ? 1 : -1;
    most = std::max(most, now);
  }
  return most;
}

int in_flight_under_1f1b(StageId stage, int stages, int micro_batches) {
  return std::min(stages - stage, micro_batches);
}

Schedule one_forward_one_backward(int stages, int micro_batches) {
  Schedule schedule{"1f1b", micro_batches};
  for (StageId stage = 0; stage < stages; ++stage) {
    const int lead = in_flight_under_1f1b(stage, stages, micro_batches) - 1;
    std::vector<PassTask>& tasks = schedule.stages.emplace_back();
    for (int i = 0; i < micro_batches + lead; ++i) {
      if (i < micro_batches) tasks.push_back({kForwardPass, i});
      if (i >= lead) tasks.push_back({kBackwardPass, i - lead});
    }
  }
  return schedule;
}

Schedule forward_only(int stages, int micro_batches) {
  std::vector<PassTask> tasks;
  tasks.reserve(micro_batches);
  for (int i = 0; i < micro_batches; ++i) tasks.push_back({kForwardPass, i});
  return {"forward", micro_batches, std::vector(stages, tasks)};
}

}  // namespace pipefit
