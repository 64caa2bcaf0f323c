#pragma once

#include <cstdint>
#include <vector>

namespace pipefit {

// Which examples each step gets. An epoch visits every example once, and its last batch may be
// short. There is no state, so all ranks agree and a run can start at any step.
struct Order {
  int64_t size = 1;  // Examples in the dataset.
  int64_t batch = 1;
  int64_t seed = 0;
  bool shuffle = true;  // Anew for each epoch.

  int64_t steps_per_epoch() const;
  int64_t epoch(int64_t step) const { return (step - 1) / steps_per_epoch(); }

  // Steps count from 1. Time and memory are O(batch), whatever the size.
  std::vector<int64_t> examples(int64_t step) const;
};

}  // namespace pipefit
