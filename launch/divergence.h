#pragma once

// What is said of steps whose loss or gradient is not finite.

#include "launch/job/request.h"
#include "launch/trainer.h"
#include "runtime/transport/world.h"

namespace pipefit {

// Fewer may be the fault of a batch.
inline constexpr int kMostSkippedInARow = 3;

std::string skip_warning(int64_t number, const StepResult& step);

// Every rank calls this together, with the findings of Trainer::diagnose() if it is in use. Gives
// all the same message.
std::string divergence_message(World& world, const Request& request, int64_t number,
                               const StepResult& step, const std::string& finding);

}  // namespace pipefit
