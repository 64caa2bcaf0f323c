#include "tests/emulator/scheduler.h"

#include <chrono>
#include <thread>

#include "tests/emulator/memory.h"

namespace pipefit::emulator {
namespace {

// Device memory stays exposed from one piece of work to the next, since hiding it is slow.
struct HideMemoryOnExit {
  ~HideMemoryOnExit() { expose(kPageable); }
};

// Whether the stream's first piece of work is over. A device that has faulted drops its work.
bool attempt_first(Stream& stream) {
  Device& device = machine().devices[stream.device];
  const Work& work = stream.queue.front();
  if (device.sticky_error != cudaSuccess || !work.attempt) return true;
  const int callers_device = make_current(stream.device);
  const auto start = std::chrono::steady_clock::now();
  bool over = true;
  try {
    over = work.attempt();
  } catch (const Failure& failure) {
    device.sticky_error = failure.error;
    complain(work.label + " on device " + std::to_string(stream.device) + ": " + failure.message);
  }
  device.busy_seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  make_current(callers_device);
  return over;
}

// Runs what the mark needs and no more. A wait is for earlier work, so the recursion visits a
// stream at most once.
bool reach(const Mark& mark) {
  Stream& stream = *mark.stream;
  while (stream.done < mark.count) {
    for (const Mark& earlier : stream.queue.front().after) {
      if (!reach(earlier)) return false;
    }
    if (!attempt_first(stream)) return false;
    stream.queue.pop_front();
    ++stream.done;
  }
  return true;
}

// Laziness shows a reader that does not wait for its writer. A stream that rushes ahead shows a
// writer that does not wait for a reader.
void rush_some_streams(const Device& device) {
  Dice& dice = machine().dice;
  std::vector<std::shared_ptr<Stream>> busy;
  for (const auto& stream : device.streams) {
    if (!stream->queue.empty()) busy.push_back(stream);
  }
  while (!busy.empty() && dice.below(3) > 0) {
    const auto& stream = busy[dice.below(busy.size())];
    const uint64_t all = stream->queue.size();
    reach({stream, stream->done + (dice.below(2) == 0 ? all : dice.below(all + 1))});
  }
}

bool advance_to(const Mark& mark) {
  if (mark.stream->done >= mark.count) return true;
  const HideMemoryOnExit hide;
  rush_some_streams(machine().devices[mark.stream->device]);
  if (reach(mark)) return true;
  serve_other_ranks();
  return reach(mark);
}

}  // namespace

std::shared_ptr<Stream> find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return context().streams.front();
  for (const Device& device : machine().devices) {
    for (const auto& stream : device.streams) {
      if (stream.get() == reinterpret_cast<Stream*>(handle) && !stream->destroyed) return stream;
    }
  }
  throw Failure{cudaErrorInvalidResourceHandle, "the stream does not exist"};
}

std::shared_ptr<Stream> own_stream(cudaStream_t handle) {
  context();
  std::shared_ptr<Stream> stream = find_stream(handle);
  require(stream->device == current_device(), "the stream is not the current device's",
          cudaErrorInvalidResourceHandle);
  return stream;
}

Mark end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + stream->queue.size()};
}

Mark submit(const std::shared_ptr<Stream>& stream, Work work) {
  if (stream->captured) {
    require(work.attempt && work.after.empty() && work.label != "an event",
            "only kernels and copies are captured", cudaErrorStreamCaptureUnsupported);
    stream->captured->push_back(std::move(work));
    return end_of(stream);
  }
  const auto& streams = machine().devices[stream->device].streams;
  for (const auto& other : streams) {
    const bool one_is_legacy = (stream == streams.front()) != (other == streams.front());
    if (one_is_legacy && stream->blocking && other->blocking && !other->queue.empty()) {
      work.after.push_back(end_of(other));
    }
  }
  stream->queue.push_back(std::move(work));
  return end_of(stream);
}

Work on_memory(std::string label, std::function<void()> work) {
  return {std::move(label), [run = std::move(work)] {
            expose(current_device());
            run();
            check_guard_zones(current_device());
            return true;
          }};
}

cudaError_t enqueue(cudaStream_t stream, std::string label, std::function<void()> work) {
  return call(label, [&](Lock&) { submit(own_stream(stream), on_memory(label, std::move(work))); });
}

bool poll(const Mark& mark) {
  if (machine().dice.below(4) > 0) advance_to(mark);
  context(mark.stream->device);
  return mark.stream->done >= mark.count;
}

void wait_for(const Mark& mark, Lock& lock) {
  while (!advance_to(mark)) pause(lock);
  context(mark.stream->device);
}

void wait_for_device(int device, Lock& lock) {
  ++machine().counts.synchronizations;
  std::vector<Mark> ends;
  for (const auto& stream : context(device).streams) {
    ends.insert(ends.begin() + machine().dice.below(ends.size() + 1), end_of(stream));
  }
  for (const Mark& end : ends) wait_for(end, lock);
}

void serve_other_ranks() {
  const HideMemoryOnExit hide;
  for (const Device& device : machine().devices) {
    for (const auto& stream : device.streams) reach({stream, stream->last_rendezvous});
  }
}

void pause(Lock& lock) {
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(300));
  lock.lock();
}

}  // namespace pipefit::emulator
