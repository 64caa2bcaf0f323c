#pragma once

// The state behind the emulated CUDA runtime. That API is global to the process, so this is too.
// One lock guards it and is held while work runs: the machine does one thing at a time.

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/emulator/control.h"
#include "tests/emulator/core.h"
#include "tests/emulator/dice.h"

namespace pipefit::emulator {

// Thrown by a call that is refused, and by work that faults.
struct Failure {
  cudaError_t error;
  std::string message;  // Empty for an outcome that correct programs meet too.
};

struct Stream;

// The moment when a stream has done its first `count` pieces of work.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Work {
  std::string label;
  std::function<bool()> attempt;  // False while it waits for another rank.
  std::vector<Mark> after;
};

struct Stream {
  int device = 0;
  bool blocking = true;  // Whether it and the legacy default stream wait for each other.
  bool destroyed = false;
  std::deque<Work> queue;
  uint64_t done = 0;
  uint64_t last_rendezvous = 0;               // Other ranks may be waiting for the work up to here.
  std::optional<std::vector<Work>> captured;  // While work is captured rather than queued.
};

struct Device {
  int number = 0;  // In the machine, whatever CUDA_VISIBLE_DEVICES is.
  bool has_context = false;
  bool has_launched = false;
  size_t used = 0;
  int nccl_operations = 0;
  cudaError_t sticky_error = cudaSuccess;
  double busy_seconds = 0;                       // The clock that events read.
  std::vector<std::shared_ptr<Stream>> streams;  // The first is the legacy default stream.
};

struct Event {
  int device = 0;
  bool timed = true;
  Mark mark;  // Without a stream until it is recorded.
  std::shared_ptr<double> seconds;
};

struct Machine {
  Settings settings;
  Dice dice;
  std::vector<Device> devices;  // The visible ones.
  std::map<cudaEvent_t, std::unique_ptr<Event>> events;
  Counts counts;
  std::string last_complaint;
  bool in_host_function = false;
};

using Lock = std::unique_lock<std::recursive_mutex>;
Lock lock_machine();

// The functions from here to call() need the lock.
Machine& machine();

// Returns the device that was current.
int make_current(int device);

// Each throws Failure as the runtime would: without a driver, a GPU, or room for a context, or
// once the device has faulted.
Device& device_at(int index);
Device& context(int index = current_device());

// Counts an allocation on the device, of `size` bytes of its capacity.
void charge(size_t size, int index = current_device());

void complain(const std::string& message);

// The frame of each runtime call: it runs `body` under the lock and turns a Failure into its code.
cudaError_t call(std::string_view name, const std::function<void(Lock&)>& body);

cudaError_t& last_error();

inline void require(bool condition, const char* message,
                    cudaError_t error = cudaErrorInvalidValue) {
  if (!condition) throw Failure{error, message};
}

}  // namespace pipefit::emulator
