#pragma once

// What the emulated cuBLAS and cuDNN have in common.

#include <cstring>
#include <memory>

#include "tests/emulator/machine.h"
#include "tests/emulator/numbers.h"

namespace pipefit::emulator {

// A handle belongs to the device that was current when it was made, and holds memory there.
struct LibraryHandle {
  int device = current_device();
  cudaStream_t stream = nullptr;
  size_t held = 0;

  bool hold(size_t size) {
    if (reserve_memory(size) != cudaSuccess) return false;
    held += size;
    return true;
  }
};

inline int capability() {
  const Lock lock = lock_machine();
  return machine().settings.capability;
}

// Gives null if there is no device, or no room on it.
template <class Handle>
Handle* create_handle() {
  auto handle = std::make_unique<Handle>();
  return handle->hold(size_t{1} << 20) ? handle.release() : nullptr;
}

template <class Handle>
void destroy_handle(Handle* handle) {
  release_memory(handle->device, handle->held);
  delete handle;
}

// Says why a call is refused, which the real libraries seldom do.
template <class Status>
Status refuse(Status status, std::string_view call, std::string_view reason) {
  const Lock lock = lock_machine();
  complain(std::string(call) + ": " + std::string(reason));
  return status;
}

// For queued work only. A fault unless that many elements of the device lie there.
inline void require_elements(Format format, const void* data, size_t count, std::string_view name) {
  if (reinterpret_cast<uintptr_t>(data) % size_of(format) != 0) {
    fault(std::string(name) + " is misaligned", cudaErrorMisalignedAddress);
  }
  require_device_memory(data, count * size_of(format), name);
}

inline const float* device_floats(const void* data, size_t count, std::string_view name) {
  require_elements(Format::kFloat32, data, count, name);
  return static_cast<const float*>(data);
}

// For queued work only. Leaves NaNs in the workspace.
inline void scribble(void* workspace, size_t size) {
  require_device_memory(workspace, size, "the workspace");
  if (size > 0) std::memset(workspace, 0xff, size);
}

}  // namespace pipefit::emulator
