#include "runtime/transport/deadline.h"
#include "runtime/transport/launcher.h"
#include "runtime/transport/mpi_module.h"

namespace pipefit {
namespace {

constexpr ModuleName kMpiModule = {"libpipefit_mpi.so", "the MPI back end", "pipefit_mpi_module"};

const MpiModule& mpi_module() {
  static const MpiModule* const module = reinterpret_cast<decltype(pipefit_mpi_module)*>(
      load_module(kMpiModule, find_module(kMpiModule)))();
  return *module;
}

}  // namespace

std::unique_ptr<World> launched_world(std::optional<Seconds> patience) {
  const std::optional<int> ranks = launched_ranks();
  if (!ranks) return nullptr;
  delay_aborts_of_open_mpi();
  std::optional<Deadline> deadline;
  if (patience) {
    deadline.emplace(*patience, fmt::format("error: not all ranks have started within {} s. Check "
                                            "the hosts and their links, or raise --timeout.\n",
                                            *patience));
  }
  return mpi_module().start(*ranks);
}

std::string mpi_version() { return mpi_module().version(); }

}  // namespace pipefit
