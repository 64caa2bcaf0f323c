#include "partition/schedule/simulate.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"

namespace pipefit {
namespace {

constexpr Seconds kNever = std::numeric_limits<Seconds>::infinity();

// The end times of the micro-batches that a pass or a channel has done so far.
using Ends = std::vector<Seconds>;

Seconds end_of(const Ends& ends, int micro_batch) {
  if (micro_batch < 0) return 0;
  if (micro_batch >= std::ssize(ends)) return kNever;
  return ends[micro_batch];
}

class Simulation {
 public:
  Simulation(const Schedule& schedule, std::span<const PassTimes> times,
             std::span<const Channel> channels)
      : schedule_(schedule),
        times_(times),
        channels_(channels),
        stages_(schedule.stages.size()),
        transfers_(channels.size()) {
    for (int id = 0; id < std::ssize(channels); ++id) {
      stages_[channels[id].from].outgoing[channels[id].pass].push_back(id);
      stages_[channels[id].to].incoming[channels[id].pass].push_back(id);
    }
  }

  std::vector<Span> run() {
    size_t count = channels_.size() * schedule_.micro_batches;
    for (const auto& tasks : schedule_.stages) count += tasks.size();
    std::vector<Span> spans;
    while (spans.size() < count) {
      Span first{.start = kNever};
      const auto consider = [&](const Span& span) {
        first = span.start < first.start ? span : first;
      };
      for (int id = 0; id < std::ssize(channels_); ++id) consider(next_transfer(id));
      for (StageId id = 0; id < std::ssize(stages_); ++id) consider(next_task(id));
      if (first.start == kNever) fail("the schedule {} cannot make progress", schedule_.name);
      commit(first);
      spans.push_back(first);
    }
    return spans;
  }

  const Ends& ends(StageId stage, Pass pass) const { return stages_[stage].ends[pass]; }

 private:
  struct StageState {
    std::array<std::vector<int>, kPassCount> incoming, outgoing;
    std::array<Ends, kPassCount> ends;
    size_t next = 0;
    Seconds compute_free = 0;
    Seconds transfer_free = 0;
  };

  Span next_task(StageId id) const {
    const StageState& stage = stages_[id];
    if (stage.next == schedule_.stages[id].size()) return {.start = kNever};
    const PassTask task = schedule_.stages[id][stage.next];
    Seconds start = stage.compute_free;
    for (const int in : stage.incoming[task.pass]) {
      start = std::max(start, end_of(transfers_[in], task.micro_batch));
    }
    for (const int out : stage.outgoing[task.pass]) {
      start =
          std::max(start, end_of(transfers_[out], task.micro_batch - channels_[out].send_copies));
    }
    return {false, id, task, start, start + times_[id][task.pass]};
  }

  Span next_transfer(int id) const {
    const Channel& channel = channels_[id];
    const auto micro_batch = static_cast<int>(transfers_[id].size());
    const Seconds start = std::max(
        {stages_[channel.from].transfer_free, stages_[channel.to].transfer_free,
         end_of(ends(channel.from, channel.pass), micro_batch),
         end_of(ends(channel.to, channel.released_by), micro_batch - channel.receive_copies)});
    return {true, id, {channel.pass, micro_batch}, start, start + channel.duration};
  }

  void commit(const Span& span) {
    if (span.is_transfer) {
      transfers_[span.owner].push_back(span.end);
      stages_[channels_[span.owner].from].transfer_free = span.end;
      stages_[channels_[span.owner].to].transfer_free = span.end;
      return;
    }
    StageState& stage = stages_[span.owner];
    stage.ends[span.task.pass].push_back(span.end);
    stage.compute_free = span.end;
    ++stage.next;
  }

  const Schedule& schedule_;
  std::span<const PassTimes> times_;
  std::span<const Channel> channels_;
  std::vector<StageState> stages_;
  std::vector<Ends> transfers_;
};

}  // namespace

std::vector<Span> simulate(const Schedule& schedule, std::span<const PassTimes> times,
                           std::span<const Channel> channels) {
  return Simulation(schedule, times, channels).run();
}

void size_rings(const Schedule& schedule, std::span<Channel> channels) {
  const int all = schedule.micro_batches;
  const bool has_backward = schedule.stages[0].back().pass == kBackwardPass;
  std::vector<Channel> neighbours;
  for (StageId stage = 1; stage < std::ssize(schedule.stages); ++stage) {
    neighbours.push_back({stage - 1, stage, kForwardPass, kForwardPass, all, all});
    if (has_backward)
      neighbours.push_back({stage, stage - 1, kBackwardPass, kBackwardPass, all, all});
  }
  const std::vector<PassTimes> equal_times(schedule.stages.size(), {1, 2});
  Simulation balanced(schedule, equal_times, neighbours);
  balanced.run();

  // Two copies let a transfer overlap the next task.
  for (Channel& channel : channels) {
    channel.send_copies = channel.receive_copies = std::min(2, all);
    const Ends& made = balanced.ends(channel.from, channel.pass);
    const Ends& released = balanced.ends(channel.to, channel.released_by);
    for (int oldest = 0; oldest < all; ++oldest) {
      const auto held = std::ranges::upper_bound(made, released[oldest]) - made.begin() - oldest;
      channel.receive_copies = std::max(channel.receive_copies, static_cast<int>(held));
    }
  }
}

}  // namespace pipefit
