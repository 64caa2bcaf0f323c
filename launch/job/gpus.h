#pragma once

// From the GPUs that are really there to the planner's devices.

#include <memory>
#include <vector>

#include "partition/plan.h"
#include "runtime/gpu.h"

namespace pipefit {

// The place among the visible GPUs of the one that this rank takes: its rank on its host. If a
// scheduler shows each rank only its own GPU, that one. Every rank calls this together.
int gpu_index_of(World& world, int visible);

// The row of the table for a card, by the driver's name for it; or null.
const DeviceKind* known_kind(const std::string& driver_name);

// The table's kind if there is one, and otherwise one from the card's own figures. A variant of a
// known card, such as its PCIe or laptop form, has the table's name and its own figures.
DeviceKind kind_of(const GpuFacts& gpu);

// Every rank calls this together, and gets the names and figures of all.
std::vector<GpuFacts> gather_facts(World& world, const GpuFacts& mine);

Connections connections_of(const Plan& plan);

}  // namespace pipefit
