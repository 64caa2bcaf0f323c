#pragma once

#include "launch/calibration/costs.h"
#include "launch/job/request.h"

namespace pipefit {

// Every rank calls these together. They throw AgreedError.

// Times the kernels of a few short steps of the job, at several sizes of micro-batch. All devices
// work at once, so the times include what they take from each other.
std::vector<KernelSample> measure_kernels(const Request& request, World& world);

// Times a transfer from each rank to the next, one pair at a time, and a GPU's copies.
void measure_links(const Request& request, World& world, RankCosts& costs);

}  // namespace pipefit
