#pragma once

#include "kernels/cuda/context.h"

namespace pipefit::cuda {

// The kernel of the op "fused", for kernels that convert their operands.
Kernel make_fused(const Context& context, const KernelSpec& spec);

}  // namespace pipefit::cuda
