#pragma once

#include <array>
#include <span>
#include <vector>

#include "partition/partition.h"
#include "partition/schedule/simulate.h"

namespace pipefit {

// What crosses between stages. A value goes from the stage that makes it straight to the next one
// that reads it, and from there to the one after.
struct Routes {
  std::vector<Channel> channels;
  std::vector<std::vector<ValueId>> values;  // For each channel.
};

// The kernels of a stage's tasks.
using Passes = std::array<std::vector<NodeId>, kPassCount>;

// For the values that these kernels make, given for each stage. The channels have neither rings nor
// durations yet.
Routes find_routes(const Problem& problem, const Partition& partition,
                   std::span<const Passes> passes);

}  // namespace pipefit
