// The module's entry points, and what it can tell without a context.

#include <array>
#include <cstdlib>

#include "runtime/cuda/architectures.h"
#include "runtime/cuda/communicators.h"
#include "runtime/cuda/cuda_gpu.h"
#include "runtime/gpu_module.h"

namespace pipefit::cuda {
namespace {

Build this_build() {
  Build build{.architectures = gpu_architectures(),
              .toolkit = CUDART_VERSION,
              .cudnn = static_cast<int>(cudnnGetVersion())};
  check(cudaDriverGetVersion(&build.driver), "cudaDriverGetVersion");
  return build;
}

// cuDNN and NCCL gave the minor version one digit at first, and two later.
std::string library_version_text(int version) {
  const int major = version < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", version / major, version % major / 100, version % 100);
}

std::string cublas_version_text() {
  const auto part = [](libraryPropertyType type) {
    int value = 0;
    check(cublasGetProperty(type, &value), "cublasGetProperty");
    return value;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

int gpu_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    const Build build = this_build();
    if (build.driver == 0 || status == cudaErrorStubLibrary) fail("no NVIDIA driver is installed");
    fail(
        "the NVIDIA driver serves CUDA up to {}, but this build uses {}. Update the driver, or "
        "build with an older toolkit as docs/gpus.md shows",
        cuda_version_text(build.driver), cuda_version_text(build.toolkit));
  }
  if (status != cudaErrorNoDevice) check(status, "cudaGetDeviceCount");
  if (status == cudaSuccess && count > 0) return count;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible) fail("no GPU is visible with CUDA_VISIBLE_DEVICES='{}'", visible);
  fail("the NVIDIA driver finds no GPU");
}

// How many fp32 multiply-adds a multiprocessor starts in a cycle.
int cores_per_multiprocessor(int major, int minor) {
  if (major == 3) return 192;
  return major == 7 || ((major == 6 || major == 8) && minor == 0) ? 64 : 128;
}

GpuFacts facts_of(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties");
  std::array<char, 32> bus_id{};
  check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device), "cudaDeviceGetPCIBusId");
  const auto attribute = [&](cudaDeviceAttr name) { return device_attribute(name, device); };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  const int minor = attribute(cudaDevAttrComputeCapabilityMinor);
  const int cores =
      attribute(cudaDevAttrMultiProcessorCount) * cores_per_multiprocessor(major, minor);
  // Clocks are in kHz. A multiply-add is two operations, and memory moves data twice in a cycle.
  return {.name = properties.name,
          .bus_id = bus_id.data(),
          .major = major,
          .minor = minor,
          .memory = static_cast<Bytes>(properties.totalGlobalMem),
          .flops = 2e3 * attribute(cudaDevAttrClockRate) * cores,
          .bandwidth = 2e3 * attribute(cudaDevAttrMemoryClockRate) *
                       attribute(cudaDevAttrGlobalMemoryBusWidth) / 8};
}

class CudaBackend : public GpuBackend {
 public:
  // An NVSwitch that sums for NCCL does not do so in a fixed order. The user's own setting stands.
  CudaBackend() { setenv("NCCL_NVLS_ENABLE", "0", 0); }

  std::vector<std::pair<std::string, std::string>> versions() const override {
    const Build build = this_build();
    int nccl = 0;
    check_nccl(ncclGetVersion(&nccl), "ncclGetVersion");
    return {{"CUDA", cuda_version_text(build.toolkit)},
            {"cuBLAS", cublas_version_text()},
            {"cuDNN", library_version_text(build.cudnn)},
            {"NCCL", library_version_text(nccl)},
            {"driver", build.driver == 0 ? "none" : "for CUDA " + cuda_version_text(build.driver)},
            {"architectures", std::string(build.architectures)}};
  }

  std::vector<GpuFacts> gpus() const override {
    std::vector<GpuFacts> all(gpu_count());
    for (int device = 0; device < std::ssize(all); ++device) all[device] = facts_of(device);
    return all;
  }

  std::string missing_code(const GpuFacts& gpu) const override {
    return cuda::missing_code(this_build(), gpu);
  }

  std::unique_ptr<Gpu> open(int index) const override {
    if (const int count = gpu_count(); index < 0 || index >= count) {
      reject("there is no GPU {}: the visible ones are 0 to {}", index, count - 1);
    }
    const GpuFacts gpu = facts_of(index);
    try {
      return std::make_unique<CudaGpu>(index, gpu.bus_id);
    } catch (const Error& error) {
      fail(
          "cannot start GPU {} ({}): {}. Another program may hold it or its memory; see nvidia-smi",
          index, gpu.name, error.what());
    }
  }
};

}  // namespace
}  // namespace pipefit::cuda

const char* pipefit_module_version() { return pipefit::module_interface_version(); }

const pipefit::GpuBackend* pipefit_gpu_module_backend() {
  static const pipefit::cuda::CudaBackend backend;
  return &backend;
}
