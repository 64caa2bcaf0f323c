#include "runtime/transport/mpi_wire.h"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "ir/text.h"
#include "runtime/transport/deadline.h"

namespace pipefit {
namespace {

// MPI_Abort waits for the launcher, which may be beyond a broken link.
constexpr Seconds kLongestAbort = 2;

// So that the cause comes before the launcher's own notice, which takes a quicker way.
constexpr std::chrono::milliseconds kTimeForOutput{50};

bool is_complete(MPI_Request& request, MPI_Status* status) {
  int complete = 0;
  return MPI_Test(&request, &complete, status) == MPI_SUCCESS && complete != 0;
}

}  // namespace

// Errors are ignored. A rank that cannot be reached shows by its silence.
void MpiWire::post(Rank to, const std::string& text, bool may_drop) {
  const std::scoped_lock lock(mutex_);
  if (!failed_) {
    posted_.remove_if([](Posted& sent) { return is_complete(sent.request, MPI_STATUS_IGNORE); });
    if (may_drop && std::ranges::count(posted_, to, &Posted::to) > 0) return;
  }
  Posted& sent = posted_.emplace_back(Posted{to, text.substr(0, kLongestMessage)});
  MPI_Isend(sent.text.data(), static_cast<int>(sent.text.size()), MPI_BYTE, to, tag_,
            MPI_COMM_WORLD, &sent.request);
}

std::optional<Wire::Message> MpiWire::poll() {
  const std::scoped_lock lock(mutex_);
  if (failed_) return std::nullopt;
  if (listening_ == MPI_REQUEST_NULL &&
      MPI_Irecv(inbox_.data(), kLongestMessage, MPI_BYTE, MPI_ANY_SOURCE, tag_, MPI_COMM_WORLD,
                &listening_) != MPI_SUCCESS) {
    return std::nullopt;
  }
  MPI_Status status{};
  int length = 0;
  if (!is_complete(listening_, &status)) return std::nullopt;
  MPI_Get_count(&status, MPI_BYTE, &length);
  return Message{status.MPI_SOURCE, std::string(inbox_.data(), length)};
}

bool MpiWire::is_alive(const Peer& peer) const {
  return kill(peer.process, 0) == 0 || errno != ESRCH;
}

void MpiWire::print(const std::string& line) { std::fputs(line.c_str(), stderr); }

void MpiWire::end_all(int status) {
  const Deadline deadline(kLongestAbort, "", status);
  const std::scoped_lock lock(mutex_);
  std::fflush(nullptr);
  std::this_thread::sleep_for(kTimeForOutput);
  MPI_Abort(MPI_COMM_WORLD, status);
  end_self(status);
}

void MpiWire::end_self(int status) { std::_Exit(status); }

void MpiWire::close() {
  const std::scoped_lock lock(mutex_);
  if (listening_ != MPI_REQUEST_NULL) MPI_Cancel(&listening_);
  MPI_Wait(&listening_, MPI_STATUS_IGNORE);
  for (Posted& sent : posted_) MPI_Wait(&sent.request, MPI_STATUS_IGNORE);
  posted_.clear();
}

std::string describe_this_process() {
  utsname names{};
  uname(&names);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  if (unknown) space = fmt::format("of {}", getpid());
  return fmt::format("{0}\n{0} {1} {2}\n{3}", names.nodename, boot, space, getpid());
}

Peer parse_peer(const std::string& text) {
  const std::vector<std::string> lines = split_text(text, '\n');
  return {lines.at(0), lines.at(1), parse_number<int>(lines.at(2)).value()};
}

}  // namespace pipefit
