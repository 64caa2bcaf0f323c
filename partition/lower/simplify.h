#pragma once

// Passes over the bodies that run for each micro-batch, before their buffers are placed. They
// change no bit of any result, so it does not matter that what they find depends on the plan.

#include "partition/lower/draft.h"

namespace pipefit {

// Whether it is a "fused" kernel, or can be the one step of such a kernel.
bool is_fusible(const RunKernel& kernel);
RunKernel as_chain(RunKernel fusible);

// Drops each kernel whose results an earlier one still holds, and joins neighbouring element-wise
// kernels where nothing else reads what passes between them. O(instructions).
void simplify(Draft& draft);

}  // namespace pipefit
