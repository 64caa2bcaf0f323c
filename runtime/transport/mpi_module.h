#pragma once

// What the loader and the MPI module agree on.

#include "runtime/module.h"
#include "runtime/transport/world.h"

namespace pipefit {

struct MpiModule {
  // Starts MPI. Throws InputError if that sees fewer ranks than the launcher says it has started.
  std::unique_ptr<World> (*start)(int least_size);
  std::string (*version)();
};

}  // namespace pipefit

extern "C" [[gnu::visibility("default")]] const pipefit::MpiModule* pipefit_mpi_module();
