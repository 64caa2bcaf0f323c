#include "runtime/transport/launcher.h"
#include "runtime/transport/world.h"

namespace pipefit {

std::unique_ptr<World> launched_world(std::optional<Seconds> /*patience*/) {
  if (launched_ranks().value_or(1) > 1) {
    reject(
        "this build has no MPI, but was started as one of several ranks. Run it without mpirun, "
        "which makes each device a thread, or build it with -DPIPEFIT_MPI=ON");
  }
  return nullptr;
}

std::string mpi_version() { return "not in this build"; }

}  // namespace pipefit
