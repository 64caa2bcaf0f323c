#pragma once

// Only for the sources that are built with MPI.

#include <mpi.h>

#include <array>
#include <atomic>
#include <list>
#include <mutex>

#include "runtime/transport/watchdog.h"

namespace pipefit {

// The watchdog's messages. After a failure it only sends: to look for messages would also advance
// the transfers that were left open, whose memory may be gone.
class MpiWire : public Wire {
 public:
  // The mutex guards all calls of MPI.
  MpiWire(int tag, std::mutex& mutex, const std::atomic<bool>& failed)
      : tag_(tag), mutex_(mutex), failed_(failed) {}

  void post(Rank to, const std::string& text, bool may_drop) override;
  std::optional<Message> poll() override;
  bool can_hear() const override { return !failed_; }
  bool is_alive(const Peer& peer) const override;
  void print(const std::string& line) override;
  void end_all(int status) override;
  void end_self(int status) override;

  // Once the watchdog has stopped.
  void close();

 private:
  struct Posted {
    Rank to = 0;
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  int tag_;
  std::mutex& mutex_;
  const std::atomic<bool>& failed_;
  std::list<Posted> posted_;
  std::array<char, kLongestMessage> inbox_{};
  MPI_Request listening_ = MPI_REQUEST_NULL;
};

// This process, as text for an all-gather, and back.
std::string describe_this_process();
Peer parse_peer(const std::string& text);

}  // namespace pipefit
