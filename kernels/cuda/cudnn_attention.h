#pragma once

#include "kernels/cuda/context.h"

namespace pipefit::cuda {

// cuDNN's fused kernels for "attention" and "attention_backward", on the tensor cores. Gives no
// kernel unless the factors may be halves, the card is Ampere or later, cuDNN is 9 or later and has
// a deterministic engine, and an example fits the workspace. Nor with a bias, nor with dropout,
// whose draws must be ours.
Kernel make_cudnn_attention(const Context& context, const KernelSpec& spec);

}  // namespace pipefit::cuda
