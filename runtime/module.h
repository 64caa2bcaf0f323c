#pragma once

// A module is a library of ours that is loaded only on need, and that alone links a vendor's
// libraries. So one build runs on machines with and without them.

#include <filesystem>

// Every module has this. Its other entry point is safe to call only if it gives the loader's own
// version.
extern "C" [[gnu::visibility("default")]] const char* pipefit_module_version();

namespace pipefit {

struct ModuleName {
  const char* file;
  const char* title;  // For errors, as in "the CUDA back end".
  const char* entry_point;
};

// Where this build keeps the module. Throws Error if it is not there.
std::filesystem::path find_module(const ModuleName& name);

// Returns the address of the entry point, or throws Error with the reason. A module is never
// unloaded: its exceptions and the vendor's threads may outlive any owner.
void* load_module(const ModuleName& name, const std::filesystem::path& path);

// The release, and a digest of the headers whose types cross between the loader and a module. Each
// has its own copy of this, which CMake writes.
[[gnu::visibility("hidden")]] const char* module_interface_version();

}  // namespace pipefit
