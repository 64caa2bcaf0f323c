#pragma once

#include "kernels/kernel.h"

namespace pipefit::cpu {

enum class Pass { kForward, kBackward, kWeightBackward };

// The shapes of a convolution's two images.
const Extents& x_shape(Pass pass, const KernelSpec& spec);
const Extents& y_shape(Pass pass, const KernelSpec& spec);

// For groups of so few channels that a matrix product would not pay for gathering its patches.
// Gives no kernel for wider groups, or if a tile does not fit the workspace.
Kernel make_depthwise(Pass pass, const KernelSpec& spec, int threads);

}  // namespace pipefit::cpu
