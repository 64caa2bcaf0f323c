#pragma once

#include "kernels/cpu/gemm.h"

namespace pipefit::cpu {

// The back end picks the code. kBFloat16 needs factors of that type, and AVX-512.
Kernel make_matmul_with(GemmCode code, const KernelSpec& spec, int threads);

}  // namespace pipefit::cpu
