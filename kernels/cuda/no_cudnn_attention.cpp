// For cuDNN 8, whose attention is for few sizes and is not deterministic.

#include "kernels/cuda/cudnn_attention.h"

namespace pipefit::cuda {

Kernel make_cudnn_attention(const Context& /*context*/, const KernelSpec& /*spec*/) { return {}; }

}  // namespace pipefit::cuda
