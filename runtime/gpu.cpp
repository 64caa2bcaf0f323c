#include "runtime/gpu.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "ir/error.h"
#include "runtime/gpu_module.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModuleName = "libpipefit_cuda.so";

bool is_there(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

fs::path chosen_module() {
  const char* path = std::getenv("PIPEFIT_CUDA_MODULE");
  return path ? path : "";
}

// The program, or the Python package's extension module, that holds this code.
fs::path own_file() {
  Dl_info info{};
  link_map* object = nullptr;
  const bool found = dladdr1(reinterpret_cast<void*>(&own_file), &info,
                             reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0;
  return found && *object->l_name != '\0' ? fs::path(object->l_name)
                                          : fs::read_symlink("/proc/self/exe");
}

fs::path own_module() {
  if (std::string_view(gpu_architectures()).empty()) {
    fail(
        "this build of pipefit has no CUDA back end. Install the CUDA toolkit, cuDNN and NCCL, and "
        "build it again as docs/gpus.md shows");
  }
  const fs::path folder = own_file().parent_path();
  const fs::path libraries = folder.parent_path() / "lib";
  for (const fs::path& place : {folder, libraries}) {
    if (is_there(place / kModuleName)) return place / kModuleName;
  }
  fail(
      "the CUDA back end, {}, is in neither {} nor {}. Keep it with the program that it was "
      "built with",
      kModuleName, folder.string(), libraries.string());
}

template <class Function>
Function* entry_point(void* module, const char* name, const fs::path& path) {
  void* address = dlsym(module, name);
  if (!address) fail("{} is not a CUDA back end of pipefit: it has no {}", path.string(), name);
  return reinterpret_cast<Function*>(address);
}

// The module is never unloaded: its exceptions and the vendor's threads may outlive any owner.
const GpuBackend* load(const fs::path& path) {
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!module) {
    fail(
        "cannot load the CUDA back end: {}. If a library has moved since the build, add its "
        "folder to LD_LIBRARY_PATH",
        dlerror());
  }
  const std::string_view version = entry_point<decltype(pipefit_gpu_module_version)>(
      module, "pipefit_gpu_module_version", path)();
  if (version != gpu_interface_version()) {
    fail("{} belongs to pipefit {}, but this is {}. Build the two together", path.string(), version,
         gpu_interface_version());
  }
  return entry_point<decltype(pipefit_gpu_module_backend)>(module, "pipefit_gpu_module_backend",
                                                           path)();
}

}  // namespace

// Those of Linux, of Windows' subsystem for Linux, and of Jetson boards.
bool gpu_driver_is_present() {
  return !chosen_module().empty() || is_there("/dev/nvidiactl") || is_there("/dev/dxg") ||
         is_there("/dev/nvmap");
}

const GpuBackend& gpu_backend() {
  static const GpuBackend* const backend =
      load(chosen_module().empty() ? own_module() : fs::absolute(chosen_module()));
  return *backend;
}

}  // namespace pipefit
