#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/transport/world.h"

namespace pipefit {

// What one process is about to do with the others.
struct Call {
  std::string name;                // As the user knows it, such as "step() of Trainer 1".
  std::vector<std::string> facts;  // What all must have alike, such as "seed=3".
  std::string fault;               // Why this process cannot go on with it, or empty.
};

// The processes that run one script. Each may take its own way through it, so they meet before all
// that they do together, and a difference is an error on all of them instead of a hang.
class Processes {
 public:
  // Those that a launcher started, or else this one alone. The first call starts MPI. When this
  // process exits with status 0, it waits for the others; with any other, it ends them.
  static std::shared_ptr<Processes> launched();
  static std::shared_ptr<Processes> alone();

  // An exit with status 0 then waits for the others even if nothing has called launched().
  static void join_at_exit();

  explicit Processes(std::unique_ptr<World> world);

  Rank rank() const { return rank_; }
  int size() const { return size_; }

  // Throws AgreedError unless all make the same call, with no fault. The caller then has world() to
  // itself for as long as it keeps the lock.
  [[nodiscard]] std::unique_lock<std::mutex> meet(const Call& call);
  World& world() { return *world_; }

  // Counts from 1, alike on all processes. Needs the lock.
  int64_t next_number() { return ++numbered_; }

 private:
  void leave(int status);

  std::mutex mutex_;
  std::unique_ptr<World> world_;
  Rank rank_;
  int size_;
  int64_t numbered_ = 0;
};

}  // namespace pipefit
