#pragma once

#include <optional>

namespace pipefit {

// The least number of processes that an MPI launcher has started, by the environment, or nothing if
// none started this one. Slurm counts only with PMI or PMIx, because its
// own variables are also set in a plain batch script.
std::optional<int> launched_ranks();

// Before MPI starts. Open MPI aborts a rank whose TCP peer has died, whatever its error handler,
// and that spreads faster than the first death can be named. Across hosts, this makes it wait a
// second.
void delay_aborts_of_open_mpi();

// Open MPI's mpirun and its daemons wait for each other until TCP gives up, so behind a broken link
// they outlive their job by many minutes. This leaves a helper that ends the one that started this
// process, if it is still there after ten seconds. Other launchers are left alone.
void limit_life_of_launcher();

}  // namespace pipefit
