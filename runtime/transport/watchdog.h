#pragma once

// Ends a job whose ranks are processes when one of them fails, dies or freezes, and prints the one
// cause. Each rank has a thread that tells one or two others what it is doing, many times a second,
// however long its step or its save takes. Causes go to rank 0, which prints the first.

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "runtime/transport/last_words.h"
#include "runtime/transport/world.h"

namespace pipefit {

struct Peer {
  std::string host;
  std::string process_space;  // Ranks that have the same see each other's process ids.
  int process = 0;
};

// Short messages between ranks. No call waits, and the watchdog makes one at a time.
class Wire {
 public:
  struct Message {
    Rank from = 0;
    std::string text;
  };
  static constexpr size_t kLongestMessage = 2000;

  virtual ~Wire() = default;

  // One that `may_drop` is dropped while an earlier one is still under way.
  virtual void post(Rank to, const std::string& text, bool may_drop) = 0;
  virtual std::optional<Message> poll() = 0;
  virtual bool can_hear() const = 0;  // If not, silence means nothing.

  virtual bool is_alive(const Peer& peer) const = 0;  // For one in this rank's process space.
  virtual void print(const std::string& line) = 0;
  virtual void end_all(int status) = 0;
  virtual void end_self(int status) = 0;
};

class Watchdog {
 public:
  // The wire and the activity must outlive it.
  Watchdog(Rank rank, std::vector<Peer> peers, Wire& wire, const RankActivity& activity);

  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  // From any thread, before this rank breaks off its transfers. The errors that this causes on
  // other ranks then wait for its own.
  void begin_failing();

  // From any thread. The job ends with this cause, unless there was an earlier one. An empty cause
  // is one that the caller has printed.
  void end_job(const std::string& cause, int status);

  // All ranks call this once none will wait for another. It returns when no message is under way.
  void stop();

 private:
  struct Watched {
    std::string doing = "start-up";
    Seconds silence = 0;
    bool has_left = false;
  };
  struct Ending {
    std::string cause;  // Empty once it has been printed, here or elsewhere.
    int status = 0;
    Seconds patience = 0;  // Until this rank prints the cause, or else ends.
  };

  void tick(Seconds elapsed);
  void hear(const Wire::Message& message);
  void check(Rank rank, Watched& watched);
  std::string describe(Rank rank, std::string_view fate, std::string_view doing) const;
  void report(const std::string& cause, int status);
  void announce(const std::string& cause, int status);
  void await_launcher(int status);
  void listen();
  void post_to_all(const std::string& text);

  Rank rank_;
  std::vector<Peer> peers_;
  Wire& wire_;
  const RankActivity& activity_;
  std::vector<Rank> watchers_;
  // For a rank whose death no other can see. When its connections break, Open MPI stops the
  // watchdogs on other hosts before they could notice its silence.
  std::optional<LastWords> last_words_;
  std::atomic<Seconds> timeout_ = kUsualTimeout;

  std::mutex mutex_;
  std::condition_variable_any never_;
  std::map<Rank, Watched> watched_;
  std::optional<Rank> first_to_fail_;
  std::optional<Ending> ending_;
  std::jthread thread_;
};

}  // namespace pipefit
