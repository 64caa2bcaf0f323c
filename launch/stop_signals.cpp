#include "launch/stop_signals.h"

#include <atomic>
#include <csignal>
#include <ctime>

namespace pipefit {
namespace {

// A terminal and a wrapper such as `timeout` may each deliver one and the same Ctrl-C.
constexpr int64_t kEchoMilliseconds = 250;

std::atomic<bool> requested = false;
std::atomic<int64_t> first_interrupt = -1;

void on_signal(int number) {
  requested = true;
  if (number != SIGINT) return;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (first_interrupt < 0) first_interrupt = now;
  if (now - first_interrupt < kEchoMilliseconds) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);
}

bool stop_is_requested() { return requested; }

}  // namespace pipefit
