#include "python/bindings/abandon.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

namespace pipefit {
namespace {

constexpr std::chrono::milliseconds kPollTime{20};

std::atomic<int> stragglers = 0;

// The thread and the caller share it, and whichever ends second frees what the work made.
struct Errand {
  std::function<void(const std::atomic<bool>&)> work;
  std::atomic<bool> abandoned = false;

  ~Errand() {
    work = nullptr;
    if (abandoned) --stragglers;
  }
};

// The destructors of static objects must not run under work that still uses them.
void exit_at_once_while_busy(int status, void*) {
  if (stragglers == 0) return;
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

void check_signals() {
  const nanobind::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

void run_or_abandon(std::function<void(const std::atomic<bool>&)> work) {
  const nanobind::gil_scoped_release released;
  while (stragglers > 0) {
    std::this_thread::sleep_for(kPollTime);
    check_signals();
  }
  const auto errand = std::make_shared<Errand>();
  errand->work = std::move(work);
  std::packaged_task<void()> task([errand] { errand->work(errand->abandoned); });
  std::future<void> done = task.get_future();
  std::thread thread(std::move(task));
  try {
    while (done.wait_for(kPollTime) != std::future_status::ready) check_signals();
  } catch (...) {
    ++stragglers;
    errand->abandoned = true;
    on_exit(exit_at_once_while_busy, nullptr);
    thread.detach();
    throw;
  }
  thread.join();
  done.get();
}

}  // namespace pipefit
