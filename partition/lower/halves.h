#pragma once

#include "partition/lower/draft.h"

namespace pipefit {

// Appends a kernel to the compute lane. Only "fused" and "matmul" take halves, so an element-wise
// kernel that has any becomes a chain of one step, and all others get conversions before and after.
// So do the factors of a matrix product that has kFactorType.
void append_kernel(Draft& draft, Body& body, RunKernel kernel);

}  // namespace pipefit
