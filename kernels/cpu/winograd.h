#pragma once

#include "kernels/cpu/depthwise.h"

namespace pipefit::cpu {

// For 3x3 windows at stride 1 in one group, with 16 multiplications where the plain way has 36. Its
// rounding is as small, but is relative to the largest numbers of a tile. Gives no kernel for other
// convolutions, for those too small to pay for the transforms, or if the workspace is too small.
Kernel make_winograd(Pass pass, const KernelSpec& spec, int threads);

}  // namespace pipefit::cpu
