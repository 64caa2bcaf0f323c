#include "runtime/transport/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "runtime/timed_work.h"
#include "runtime/transport/launcher.h"

namespace pipefit {
namespace {

constexpr std::chrono::duration<Seconds> kTick{0.05};

// More time than this between ticks means that this process was held up, perhaps with the whole
// job, which says nothing of the others.
constexpr Seconds kLongestTick = 0.5;

constexpr Seconds kPatienceWithRankZero = 1;
constexpr Seconds kPatienceWithFirst = 10;  // It may first have to abort NCCL.
constexpr Seconds kPatienceWithLauncher = 3;
constexpr int kFailed = 1;

constexpr const char* kWhyItDied = " If nobody killed it, its host may be out of memory.";

// A message's first character. The last two are followed by the exit status, as a character.
enum Kind : char { kBeat = 'b', kFarewell = 'f', kFailing = '!', kCause = 'c', kEnded = 'e' };

// The next rank, and the next in its process space, which can tell at once if it has died.
std::vector<std::vector<Rank>> watchers_by_rank(const std::vector<Peer>& peers) {
  const int size = std::ssize(peers);
  std::map<std::string, std::vector<Rank>> spaces;
  std::vector<std::vector<Rank>> watchers(size);
  for (Rank rank = 0; rank < size; ++rank) {
    spaces[peers[rank].process_space].push_back(rank);
    if (size > 1) watchers[rank].push_back((rank + 1) % size);
  }
  for (const auto& [space, ranks] : spaces) {
    for (size_t i = 0; i < ranks.size(); ++i) {
      const Rank rank = ranks[i], next = ranks[(i + 1) % ranks.size()];
      if (next != rank && next != (rank + 1) % size) watchers[rank].push_back(next);
    }
  }
  return watchers;
}

}  // namespace

Watchdog::Watchdog(Rank rank, std::vector<Peer> peers, Wire& wire, const RankActivity& activity)
    : rank_(rank), peers_(std::move(peers)), wire_(wire), activity_(activity) {
  const std::vector<std::vector<Rank>> watchers = watchers_by_rank(peers_);
  watchers_ = watchers[rank_];
  for (Rank other = 0; other < std::ssize(watchers); ++other) {
    if (std::ranges::count(watchers[other], rank_) > 0) watched_[other];
  }
  if (std::ranges::count(peers_, peers_[rank_].process_space, &Peer::process_space) == 1 &&
      peers_.size() > 1) {
    last_words_.emplace();
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (Seconds before = steady_seconds(); !stop.stop_requested();) {
      const Seconds now = steady_seconds();
      tick(std::min(now - std::exchange(before, now), kLongestTick));
      never_.wait_for(lock, stop, kTick, [] { return false; });
    }
  });
}

void Watchdog::begin_failing() {
  const std::scoped_lock lock(mutex_);
  listen();
  if (first_to_fail_) return;
  first_to_fail_ = rank_;
  post_to_all({kFailing});
}

void Watchdog::end_job(const std::string& cause, int status) {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  if (cause.empty()) {
    announce(cause, status);
  } else if (first_to_fail_.value_or(rank_) == rank_) {
    report(cause, status);
  } else {
    ending_ = {cause, status, kPatienceWithFirst};
  }
}

void Watchdog::stop() {
  thread_ = {};
  const std::scoped_lock lock(mutex_);
  last_words_.reset();
  for (const Rank watcher : watchers_) wire_.post(watcher, {kFarewell}, false);
  while (std::ranges::any_of(watched_, [](const auto& entry) { return !entry.second.has_left; })) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    listen();
  }
}

void Watchdog::tick(Seconds elapsed) {
  for (auto& [rank, watched] : watched_) watched.silence += wire_.can_hear() ? elapsed : 0;
  if (ending_) ending_->patience -= elapsed;
  listen();
  const std::string doing = activity_.text(), beat = static_cast<char>(kBeat) + doing;
  if (last_words_) last_words_->set("error: " + describe(rank_, "has died", doing) + kWhyItDied);
  for (const Rank watcher : watchers_) wire_.post(watcher, beat, true);

  if (!ending_) {
    for (auto& [rank, watched] : watched_) check(rank, watched);
    return;
  }
  if (ending_->patience > 0) return;
  const Ending ending = *ending_;
  ending.cause.empty() ? wire_.end_self(ending.status) : announce(ending.cause, ending.status);
}

void Watchdog::listen() {
  while (const std::optional<Wire::Message> message = wire_.poll()) hear(*message);
}

void Watchdog::post_to_all(const std::string& text) {
  for (Rank rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != rank_) wire_.post(rank, text, false);
  }
}

void Watchdog::hear(const Wire::Message& message) {
  const std::string& text = message.text;
  const auto status = [&] { return static_cast<unsigned char>(text[1]); };
  if (text[0] == kCause) {
    // If this rank was the frozen one, a later message says that the cause has been printed.
    if (!ending_) ending_ = {text.substr(2), status(), kTick.count() / 2};
  } else if (text[0] == kEnded) {
    await_launcher(status());
  } else if (text[0] == kFailing) {
    if (!first_to_fail_) first_to_fail_ = message.from;
  } else if (text[0] == kFarewell) {
    watched_[message.from].has_left = true;
  } else {
    watched_[message.from] = {text.substr(1)};
  }
}

void Watchdog::check(Rank rank, Watched& watched) {
  if (watched.has_left) return;
  const Peer& peer = peers_[rank];
  if (peer.process_space == peers_[rank_].process_space && !wire_.is_alive(peer)) {
    // There is no time to ask rank 0, since the launcher is about to kill the rest.
    listen();
    if (!ending_ && !watched.has_left)
      announce(describe(rank, "has died", watched.doing) + kWhyItDied, kFailed);
  } else if (watched.silence > timeout_) {
    const std::string fate = fmt::format("has sent no heartbeat for {} s", timeout_.load());
    report(
        describe(rank, fate, watched.doing) + " It is frozen or dead, or the link to it is down.",
        kFailed);
  }
}

std::string Watchdog::describe(Rank rank, std::string_view fate, std::string_view doing) const {
  return fmt::format("rank {} on host {} (process {}) {}. It was in {}.", rank, peers_[rank].host,
                     peers_[rank].process, fate, doing);
}

void Watchdog::report(const std::string& cause, int status) {
  if (ending_) return;
  if (rank_ == 0) {
    announce(cause, status);
    return;
  }
  ending_ = {cause, status, kPatienceWithRankZero};
  wire_.post(0, std::string{kCause, static_cast<char>(status)} + cause, false);
}

// The others are told, so that they do not report this rank's end as a second failure.
void Watchdog::announce(const std::string& cause, int status) {
  if (!cause.empty()) wire_.print(fmt::format("error: {}\n", cause));
  await_launcher(status);
  post_to_all({kEnded, static_cast<char>(status)});
  wire_.end_all(status);
}

void Watchdog::await_launcher(int status) {
  last_words_.reset();
  ending_ = {"", status, kPatienceWithLauncher};
  if (std::ranges::any_of(peers_, [&](const Peer& peer) { return peer.host != peers_[0].host; }))
    limit_life_of_launcher();
}

}  // namespace pipefit
