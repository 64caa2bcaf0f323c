#pragma once

#include "kernels/cases/cases.h"

namespace pipefit::cases {

// The parts of the list for what the planner adds to a graph: chains, and products of halves.
std::vector<OpCase> fused_cases();
std::vector<OpCase> half_cases();

}  // namespace pipefit::cases
