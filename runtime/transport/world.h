#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/error.h"
#include "ir/units.h"
#include "runtime/transport/activity.h"

namespace pipefit {

inline constexpr Seconds kUsualTimeout = 60;

// Thrown on a rank that was waiting when another failed. That other rank has the cause.
class Aborted : public Error {
 public:
  Aborted() : Error("another rank failed") {}
};

// One rank's line to the others, for host memory. A call that waits sleeps rather than spins, so
// that it leaves the core to the rank that it waits for.
class World {
 public:
  struct Outgoing {
    Rank to = 0;
    std::span<const std::byte> data;
  };
  struct Incoming {
    Rank from = 0;
    std::span<std::byte> data;
  };

  virtual ~World() = default;

  virtual Rank rank() const = 0;
  virtual int size() const = 0;
  virtual int ranks_on_this_host() const = 0;

  // For control: every rank calls it, and gets all messages in rank order. It does not disturb
  // transfers that another thread has under way.
  virtual std::vector<std::string> all_gather(const std::string& message) = 0;

  // The first rank of each process leads it. Every rank calls from_leader(), and gets the very
  // object that its leader gave.
  virtual bool leads_process() const { return true; }
  virtual std::shared_ptr<void> from_leader(std::shared_ptr<void> own) { return own; }

  // Each returns once its transfers have met their other halves, in order and without tags. Sizes
  // that differ are an error. One thread at a time calls these.
  virtual void send(Outgoing outgoing) = 0;
  virtual void receive(Incoming incoming) = 0;
  virtual void exchange(Outgoing outgoing, Incoming incoming) = 0;

  // Makes this rank's calls throw Aborted, now or later, from any thread. Its process lives on, so
  // that it can report the cause before it calls abort(). Other ranks may get Aborted too.
  virtual void interrupt() = 0;

  // Whether calls now throw Aborted. It is cheap, and any thread may ask.
  virtual bool interrupted() const = 0;

  // Ends the job on all ranks, from any thread. Threads get Aborted from their calls, now or later;
  // processes end with this exit status.
  virtual void abort(int status) = 0;

  // Like abort(), for processes, and prints the cause unless another rank had one first.
  virtual void abort_with(const std::string& /*cause*/, int status) { abort(status); }

  // A process that sends no heartbeat for this long ends the job, and is named with its activity.
  virtual void set_timeout(Seconds /*timeout*/) {}
  RankActivity& activity() { return activity_; }

 private:
  RankActivity activity_;
};

// One for each of `size` threads of this process.
std::vector<std::unique_ptr<World>> thread_worlds(int size);

// This process's rank if mpirun or the like started it, or else null. MPI runs for as long as the
// result lives; destroy it on the thread that made it. A build without MPI throws InputError if it
// was started as one of several. If the other ranks have not come within `patience`, this process
// ends.
std::unique_ptr<World> launched_world(std::optional<Seconds> patience = std::nullopt);

// The library's name and version, or that this build has none. Throws Error if it cannot be loaded.
std::string mpi_version();

}  // namespace pipefit
