#include "runtime/transport/launcher.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace pipefit {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int number = 0;
  if (!text || std::from_chars(text, text + std::strlen(text), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

// A wrapper script may stand in between. A standing `prte` has other jobs too, and does not count.
std::optional<int> open_mpi_launcher() {
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (!job || !std::string_view(job).starts_with("prterun-")) return std::nullopt;
  for (int process = getppid(); process > 1;) {
    std::string number, name, state;
    int parent = 0;
    std::ifstream(fmt::format("/proc/{}/stat", process)) >> number >> name >> state >> parent;
    if (name == "(prterun)" || name == "(prted)") return process;
    process = parent;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> launched_ranks() {
  // Open MPI; then MPICH's Hydra and Slurm's PMI-2.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const std::optional<int> size = number_in(variable)) return size;
  }
  for (const char* variable : {"PMIX_RANK", "PMI_RANK", "PMI_ID"}) {
    if (const std::optional<int> rank = number_in(variable)) {
      return std::max(*rank + 1, number_in("SLURM_STEP_NUM_TASKS").value_or(1));
    }
  }
  return std::nullopt;
}

void delay_aborts_of_open_mpi() {
  if (number_in("OMPI_COMM_WORLD_LOCAL_SIZE") != launched_ranks())
    setenv("OMPI_MCA_opal_abort_delay", "1", 0);
}

void limit_life_of_launcher() {
  const std::optional<int> launcher = open_mpi_launcher();
  if (!launcher) return;
  // mpirun obeys the third SIGTERM.
  std::string shell = "sh", flag = "-c",
              script = fmt::format(
                  "for signal in 0 0 0 0 0 0 0 0 0 TERM TERM TERM KILL; do "
                  "sleep 1; kill -s $signal {} || exit; done",
                  *launcher);
  const std::array<char*, 4> arguments = {shell.data(), flag.data(), script.data(), nullptr};

  // The launcher kills a rank's process group, and waits for its output to end.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  posix_spawn(nullptr, "/bin/sh", &files, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
}

}  // namespace pipefit
