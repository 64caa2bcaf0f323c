// Ranks as MPI processes. MPI's own waits spin, so after start-up every call is non-blocking, and
// is polled between sleeps.
//
// A sender offers its size and posts the data. The receiver answers with its own size once it has
// the offer. Both are then known to be awake, and poll without sleeping while the data moves. Where
// MPI lets a receiver pull the data, it arrives without another turn of the sender's. On one host,
// a doorbell announces each offer and answer.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>

#include "runtime/transport/deadline.h"
#include "runtime/transport/mpi_host.h"
#include "runtime/transport/mpi_module.h"
#include "runtime/transport/mpi_wire.h"
#include "runtime/transport/paired_world.h"

namespace pipefit {
namespace {

using Duration = std::chrono::duration<Seconds>;
using Requests = std::vector<MPI_Request>;

enum Tag { kOfferTag, kAnswerTag, kDataTag, kWatchdogTag };

constexpr size_t kLargestMessage = kGiB;  // MPI counts in ints.

// How a wait polls: without sleeping at first, and then between sleeps that are a share of the time
// since it began or the doorbell last rang.
struct Pace {
  Duration eager{20e-6};
  double share = 1.0 / 8;
  Duration longest_sleep{1e-3};
};

// These polls are only in case a ring comes long before MPI shows its message.
constexpr Pace kDoorbellPace{.share = 4, .longest_sleep = Duration(20e-3)};

// An idle rank may wait in an all-gather for the whole run.
constexpr Pace kControlPace{.longest_sleep = Duration(10e-3)};

// Eager for as long as the data takes on a slow link.
Pace pace_of_data(size_t bytes) {
  constexpr double kSlowBytesPerSecond = 500e6;
  Pace pace;
  pace.eager += Duration(static_cast<double>(bytes) / kSlowBytesPerSecond);
  return pace;
}

// Calls post(start, count) for each of the messages that `data` takes.
template <class Byte, class Post>
void in_messages(std::span<Byte> data, const Post& post) {
  for (size_t done = 0; done < data.size(); done += kLargestMessage) {
    post(data.data() + done, static_cast<int>(std::min(kLargestMessage, data.size() - done)));
  }
}

class MpiWorld : public PairedWorld {
 public:
  explicit MpiWorld(int least_size) {
    int threading = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading),
              "MPI_Init_thread");
    check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN),
              "MPI_Comm_set_errhandler");
    if (threading < MPI_THREAD_SERIALIZED) {
      fail("this MPI library cannot be called from threads. Use one with MPI_THREAD_SERIALIZED");
    }
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size_), "MPI_Comm_size");
    if (size_ < least_size) {
      reject(
          "at least {} ranks were started, but MPI sees {}. Use the launcher of the MPI library "
          "that pipefit was built with",
          least_size, size_);
    }
    host_ = join_host(rank_);
    if (host_.doorbells.contains(rank_)) doorbell_ = host_.doorbells.at(rank_);

    std::vector<Peer> peers;
    std::ranges::transform(MpiWorld::all_gather(describe_this_process()), std::back_inserter(peers),
                           parse_peer);
    watchdog_.emplace(rank_, std::move(peers), wire_, activity());
  }

  // Finalizing waits for all ranks. After a failure that could be for ever, whereas a launcher ends
  // the whole job when a rank exits without it.
  ~MpiWorld() override {
    try {
      // Freeing the window spins until all ranks are there.
      const RankActivity::Scope scope(activity(), "its exit");
      Requests barrier;
      call("MPI_Ibarrier", MPI_Ibarrier, MPI_COMM_WORLD, &barrier.emplace_back());
      finish(barrier, kControlPace);
      const Deadline deadline(kUsualTimeout, "error: another rank froze while the job ended.\n");
      watchdog_.value().stop();
      wire_.close();
      if (host_.window != MPI_WIN_NULL) call("MPI_Win_free", MPI_Win_free, &host_.window);
      call("MPI_Finalize", MPI_Finalize);
    } catch (const Aborted&) {
      return;
    } catch (const std::exception& error) {
      std::fprintf(stderr, "warning: %s\n", error.what());
    }
  }

  Rank rank() const override { return rank_; }
  int size() const override { return size_; }
  int ranks_on_this_host() const override { return host_.ranks; }

  // MPI never matches a collective's messages with those of a transfer.
  std::vector<std::string> all_gather(const std::string& message) override {
    const uint64_t length = message.size();
    std::vector<uint64_t> lengths(size_);
    Requests requests;
    call("MPI_Iallgather", MPI_Iallgather, &length, 1, MPI_UINT64_T, lengths.data(), 1,
         MPI_UINT64_T, MPI_COMM_WORLD, &requests.emplace_back());
    finish(requests, kControlPace);

    std::vector<std::string> messages(size_);
    messages[rank_] = message;
    size_t total = 0;
    for (Rank root = 0; root < size_; ++root) {
      messages[root].resize(lengths[root]);
      total += lengths[root];
      in_messages(std::span(messages[root]), [&](char* start, int count) {
        call("MPI_Ibcast", MPI_Ibcast, start, count, MPI_BYTE, root, MPI_COMM_WORLD,
             &requests.emplace_back());
      });
    }
    finish(requests, pace_of_data(total));
    return messages;
  }

  void interrupt() override {
    watchdog_.value().begin_failing();
    const std::scoped_lock lock(mutex_);
    interrupted_ = true;
    doorbell_->ring();
  }

  bool interrupted() const override { return interrupted_; }

  void abort(int status) override { abort_with("", status); }

  void abort_with(const std::string& cause, int status) override {
    std::fflush(nullptr);
    interrupt();
    watchdog_.value().end_job(cause, status);
    while (true) pause();
  }

  void set_timeout(Seconds timeout) override { watchdog_.value().set_timeout(timeout); }

 private:
  Meeting transfer(const std::optional<Outgoing>& outgoing,
                   const std::optional<Incoming>& incoming) override {
    const size_t sent = outgoing ? outgoing->data.size() : 0;
    const size_t room = incoming ? incoming->data.size() : 0;
    Meeting met;
    Requests offer, handshake, data;
    if (outgoing) {
      post_receive(bytes_of(met.expected), outgoing->to, kAnswerTag, handshake);
      post_send(std::as_bytes(std::span(&sent, 1)), outgoing->to, kOfferTag, handshake);
      post_send(outgoing->data, outgoing->to, kDataTag, data);
      ring(outgoing->to);
    }
    if (incoming) {
      post_receive(bytes_of(met.offered), incoming->from, kOfferTag, offer);
      finish(offer, pace_of_handshake(incoming->from));
      if (met.offered == room) post_receive(incoming->data, incoming->from, kDataTag, data);
      post_send(std::as_bytes(std::span(&room, 1)), incoming->from, kAnswerTag, handshake);
      ring(incoming->from);
    }
    finish(handshake, outgoing ? pace_of_handshake(outgoing->to) : Pace());
    if (met.expected == sent && met.offered == room) {
      finish(data, pace_of_data(sent + room));
    } else {
      interrupt();  // The data that was posted can never be matched.
    }
    return met;
  }

  void ring(Rank peer) {
    if (host_.doorbells.contains(peer)) host_.doorbells.at(peer)->ring();
  }

  Pace pace_of_handshake(Rank peer) const {
    return host_.doorbells.contains(peer) ? kDoorbellPace : Pace();
  }

  static std::span<std::byte> bytes_of(size_t& size) {
    return std::as_writable_bytes(std::span(&size, 1));
  }

  void post_send(std::span<const std::byte> data, Rank to, Tag tag, Requests& requests) {
    in_messages(data, [&](const std::byte* start, int count) {
      call("MPI_Isend", MPI_Isend, start, count, MPI_BYTE, to, tag, MPI_COMM_WORLD,
           &requests.emplace_back());
    });
  }

  void post_receive(std::span<std::byte> data, Rank from, Tag tag, Requests& requests) {
    in_messages(data, [&](std::byte* start, int count) {
      call("MPI_Irecv", MPI_Irecv, start, count, MPI_BYTE, from, tag, MPI_COMM_WORLD,
           &requests.emplace_back());
    });
  }

  // Waits for the requests, and clears them.
  void finish(Requests& requests, const Pace& pace) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point start = Clock::now();
    uint32_t seen = doorbell_->rings();
    while (!finished(requests)) {
      const Duration waited = Clock::now() - start;
      if (waited > pace.eager) {
        doorbell_->sleep(seen, std::min(waited * pace.share, pace.longest_sleep));
      }
      if (const uint32_t rings = doorbell_->rings(); rings != seen) {
        seen = rings;
        start = Clock::now();
      }
    }
  }

  // Drops requests from the end while they are complete.
  bool finished(Requests& requests) {
    for (; !requests.empty(); requests.pop_back()) {
      int complete = 0;
      call("MPI_Test", MPI_Test, &requests.back(), &complete, MPI_STATUS_IGNORE);
      if (!complete) return false;
    }
    return true;
  }

  // One thread at a time is inside MPI, and none after a failure: the requests that it left open
  // point to memory that may be gone.
  template <class Function, class... Args>
  void call(std::string_view name, Function function, Args... args) {
    const std::scoped_lock lock(mutex_);
    if (interrupted_) throw Aborted();
    const int code = function(args...);
    interrupted_ = code != MPI_SUCCESS;
    check_mpi(code, name);
  }

  Rank rank_ = 0;
  int size_ = 0;
  MpiHost host_;
  Doorbell unshared_doorbell_;
  Doorbell* doorbell_ = &unshared_doorbell_;
  std::mutex mutex_;
  std::atomic<bool> interrupted_ = false;
  MpiWire wire_{kWatchdogTag, mutex_, interrupted_};
  std::optional<Watchdog> watchdog_;
};

std::unique_ptr<World> start_mpi(int least_size) { return std::make_unique<MpiWorld>(least_size); }

std::string library_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

}  // namespace
}  // namespace pipefit

const char* pipefit_module_version() { return pipefit::module_interface_version(); }

const pipefit::MpiModule* pipefit_mpi_module() {
  static constexpr pipefit::MpiModule kModule = {pipefit::start_mpi, pipefit::library_version};
  return &kModule;
}
