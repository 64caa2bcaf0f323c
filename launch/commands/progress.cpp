#include "launch/commands/progress.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>

namespace pipefit {
namespace {

constexpr Seconds kRedrawInterval = 0.1;
constexpr Seconds kLineInterval = 1;
constexpr double kMemory = 0.9;
constexpr int kWidestBar = 30;

int columns_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

// mpirun gives its ranks a pipe, so the question is where its own stderr goes.
int columns_of_launcher() {
  const std::string link = fmt::format("/proc/{}/fd/2", getppid());
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(link, error);
  if (!target.starts_with("/dev/pts/") && !target.starts_with("/dev/tty")) return 0;
  const int descriptor = open(target.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int columns = columns_of(descriptor);
  close(descriptor);
  return columns;
}

}  // namespace

int terminal_columns() {
  const char* terminal = std::getenv("TERM");
  if (terminal && std::string_view(terminal) == "dumb") return 0;
  const bool forwarded = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  return forwarded ? columns_of_launcher() : columns_of(STDERR_FILENO);
}

std::string Progress::after_step(double loss, int64_t examples, Seconds seconds) {
  ++step_;
  unshown_ += seconds;
  recent_steps_ = kMemory * recent_steps_ + 1;
  recent_examples_ = kMemory * recent_examples_ + examples;
  recent_seconds_ = kMemory * recent_seconds_ + seconds;
  const bool due = unshown_ >= (columns_ > 0 ? kRedrawInterval : kLineInterval);
  if (!due && step_ != resumed_after_ + 1 && step_ != total_steps_) return "";
  unshown_ = 0;

  const Seconds left = (total_steps_ - step_) * recent_seconds_ / recent_steps_;
  const std::string facts =
      fmt::format("{} {:>{}}/{}  loss {:.4f}  {} examples/s  {}", unit_, step_,
                  std::to_string(total_steps_).size(), total_steps_, loss,
                  format_rate(recent_examples_ / recent_seconds_),
                  step_ == total_steps_ ? "done" : format_seconds(left) + " left");
  if (columns_ == 0) return facts + "\n";
  // mpirun passes on only whole lines, so each one ends, and the next goes back up to replace it.
  return fmt::format("{}\r{}\033[K\n", std::exchange(bar_is_last_, true) ? "\033[A" : "",
                     with_bar(facts).substr(0, columns_ - 1));
}

std::string Progress::aside(const std::string& line) {
  bar_is_last_ = false;
  return line + "\n";
}

std::string Progress::with_bar(const std::string& facts) const {
  const int width = std::min(kWidestBar, columns_ - 66);
  if (width < 5) return facts;
  const auto filled = static_cast<size_t>(static_cast<double>(step_) / total_steps_ * width);
  return fmt::format("[{:.<{}}] {}", std::string(filled, '#'), width, facts);
}

}  // namespace pipefit
