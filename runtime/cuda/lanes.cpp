#include "runtime/cuda/lanes.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "ir/error.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
static void nvtxRangePushA(const char* /*name*/) {}
static void nvtxRangePop() {}
#endif

namespace pipefit::cuda {
namespace {

// Polls without sleeping at first, and then between sleeps that are a small share of the wait so
// far. CUDA's own waits would spin or sleep where no failure of another rank can reach them.
template <class Done>
void poll_until(const Done& done) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kEager = std::chrono::microseconds(200);
  constexpr Clock::duration kLongestSleep = std::chrono::microseconds(500);
  constexpr int kShare = 128;
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kEager) std::this_thread::sleep_for(std::min(waited / kShare, kLongestSleep));
  }
}

// Transfers and copies go first, since other work is waiting for each of them.
std::array<Owned<cudaStream_t>, kLaneCount> make_streams(int device) {
  check(cudaSetDevice(device), "cudaSetDevice");
  std::array<Owned<cudaStream_t>, kLaneCount> streams;
  for (int lane = 0; lane < kLaneCount; ++lane) {
    const bool computes = static_cast<Lane>(lane) == Lane::kCompute;
    streams[lane] = make_stream(computes ? Priority::kLow : Priority::kHigh);
  }
  return streams;
}

}  // namespace

Lanes::Range::Range(const char* name) { nvtxRangePushA(name); }
Lanes::Range::~Range() { nvtxRangePop(); }

Lanes::Lanes(int device)
    : device_(device),
      streams_(make_streams(device)),
      clock_(stream(Lane::kCompute)),
      milestones_(stream(Lane::kCompute)) {}

void Lanes::make_current() const { check(cudaSetDevice(device_), "cudaSetDevice"); }

void Lanes::launch_on_host(Site site, const Kernel& kernel, const KernelArgs& args) {
  issue(site, Work::kOther, [&](cudaStream_t stream) { host_.launch(stream, site, kernel, args); });
}

void Lanes::announce(std::atomic<int>& reached, int task) {
  issue({Lane::kCompute, "the start of a task"}, Work::kOther,
        [&](cudaStream_t) { milestones_.add(reached, task); });
}

void Lanes::synchronize() {
  issue({Lane::kCompute, "the end of a GPU's work"}, Work::kMayWait, [](cudaStream_t) {});
  try {
    poll_until([&] {
      // In this order, since a transfer or a host kernel that failed may also have ended.
      const bool done = failed_ || idle();
      milestones_.poll();
      host_.check();
      if (peers_) peers_->check();
      return done;
    });
    if (!failed_) clock_.collect();
  } catch (...) {
    fail_with(std::current_exception());
  }
  milestones_.forget();
  busy_ = false;
  if (!failed_) return;
  await_idle();
  std::rethrow_exception(error_);
}

void Lanes::abandon() noexcept {
  try {
    make_current();
    if (!idle()) fail("the device's work was abandoned");
  } catch (...) {
    fail_with(std::current_exception());
  }
  if (failed_) await_idle();
  milestones_.forget();
}

void Lanes::start_timing() {
  make_current();
  timer_.start(stream(Lane::kCompute));
}

std::vector<TimedWork> Lanes::stop_timing() {
  make_current();
  return timer_.stop();
}

void Lanes::set_peers(Peers* peers) {
  if (peers && peers_) fail("a GPU has only one transport at a time");
  peers_ = peers;
}

void Lanes::fail_with(std::exception_ptr error) noexcept {
  std::call_once(first_error_, [&] { error_ = std::move(error); });
  failed_ = true;
  if (peers_) peers_->cut_off();
}

void Lanes::prepare(Lane lane, Work work) {
  make_current();
  if (lane != Lane::kCompute) return;
  if (work == Work::kComputes) clock_.start();
  if (work == Work::kMayWait) clock_.stop();
}

bool Lanes::idle() const {
  bool all = true;
  for (const Owned<cudaStream_t>& stream : streams_) {
    const cudaError_t status = cudaStreamQuery(stream.get());
    if (status != cudaErrorNotReady) check(status, "work on the GPU failed");
    all = all && status == cudaSuccess;
  }
  return all;
}

// Only after a failure, which explains any other status. A fault ends all work of its context.
void Lanes::await_idle() noexcept {
  host_.stop();
  for (const Owned<cudaStream_t>& stream : streams_) {
    poll_until([&] { return cudaStreamQuery(stream.get()) != cudaErrorNotReady; });
  }
}

}  // namespace pipefit::cuda
