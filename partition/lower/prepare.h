#pragma once

// Work on weights that each micro-batch would repeat can be done once, at the start of the step:
// converting them to halves, and packing them into the panels that a CPU multiplies. It takes only
// memory that the plan has to spare, and changes no bit.

#include <optional>

#include "partition/lower/draft.h"
#include "partition/plan.h"

namespace pipefit {

// How much of its headroom each stage may spend so. Empty if none has anything to gain.
std::vector<Bytes> room_to_prepare(const Problem& problem, const Plan& plan);

// Whether a stage's matrix products read panels.
bool packs_panels(const Problem& problem, const Stage& stage);

// A dense copy of `x` in that type, which lasts for the step. There is none unless x is in the
// device's weights and there is room.
std::optional<Operand> prepared(Draft& draft, const Operand& x, DType dtype);

// Gives a matrix product its weight in panels, if it can be prepared so.
void use_panels(Draft& draft, RunKernel& kernel);

}  // namespace pipefit
