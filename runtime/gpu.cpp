#include "runtime/gpu.h"

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "ir/error.h"
#include "runtime/gpu_module.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr ModuleName kCudaModule = {"libpipefit_cuda.so", "the CUDA back end",
                                    "pipefit_gpu_module_backend"};

bool is_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

fs::path chosen_module() {
  const char* path = std::getenv("PIPEFIT_CUDA_MODULE");
  return path ? path : "";
}

fs::path own_module() {
  if (std::string_view(gpu_architectures()).empty()) {
    fail(
        "this build of pipefit has no CUDA back end. Install the CUDA toolkit, cuDNN and NCCL, and "
        "build it again as docs/gpus.md shows");
  }
  return find_module(kCudaModule);
}

}  // namespace

// Those of Linux, of Windows' subsystem for Linux, and of Jetson boards.
bool gpu_driver_is_present() {
  return !chosen_module().empty() || is_there("/dev/nvidiactl") || is_there("/dev/dxg") ||
         is_there("/dev/nvmap");
}

const GpuBackend& gpu_backend() {
  static const GpuBackend* const backend = [] {
    const fs::path path = chosen_module().empty() ? own_module() : fs::absolute(chosen_module());
    return reinterpret_cast<decltype(pipefit_gpu_module_backend)*>(
        load_module(kCudaModule, path))();
  }();
  return *backend;
}

}  // namespace pipefit
