#pragma once

// What the loader and the CUDA module agree on.

#include "runtime/gpu.h"
#include "runtime/module.h"

extern "C" [[gnu::visibility("default")]] const pipefit::GpuBackend* pipefit_gpu_module_backend();

namespace pipefit {

// As in CMAKE_CUDA_ARCHITECTURES, but with spaces between. Empty in a build without the module.
// The loader and the module each have their own copy, which CMake writes.
[[gnu::visibility("hidden")]] const char* gpu_architectures();

}  // namespace pipefit
