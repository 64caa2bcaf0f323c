#include "partition/search/levels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "partition/search/level_timer.h"

namespace pipefit {
namespace {

using Depth = Recomputation::Depth;

// A window in multiples of the largest regular piece, and the share of the shorter of copying and
// computing that it is taken to leave exposed.
struct WindowSize {
  double pieces;
  double exposed;
};
constexpr std::array<WindowSize, 4> kWindows = {{{2, 0.2}, {1, 0.4}, {0.25, 0.8}, {0, 1}}};

// Both start with the tables. One then moves all the state before it streams any weight.
enum class Ladder { kStateFirst, kStreaming };

// The rings, less what the profile counts and the stage never sees.
Bytes bytes_around(const OpenPipeline& pipeline, StageId id, BlockRange range, Rings rings) {
  const MemoryProfile& memory = pipeline.recomputer->memory();
  if (rings == Rings::kIgnored) return -memory.gradients_past(range);
  const int pair = std::min(2, pipeline.micro_batches);
  const int held = std::min(pipeline.stages[id].in_flight + 1, pipeline.micro_batches);
  // What skips stages waits for longer.
  const int waiting = pipeline.stages[id].in_flight;
  const int in_pipeline = std::min(pipeline.stage_count(), pipeline.micro_batches);
  return held * memory.entering(range) - memory.gradients_past(range) +
         pair * (memory.leaving(range) + memory.gradients_in(range) + memory.gradients_out(range)) +
         std::max(0, waiting - pair) * memory.gradients_from_afar(range) +
         std::max(0, in_pipeline - held) / 2 * memory.entering_from_afar(range);
}

struct Corner {
  Bytes bytes = 0;
  Seconds seconds = 0;
};

Seconds seconds_at(const std::vector<Corner>& corners, Bytes bytes) {
  const auto above = std::ranges::upper_bound(corners, bytes, {}, &Corner::bytes);
  if (above == corners.end()) return corners.back().seconds;
  const Corner& below = above[-1];
  return std::lerp(below.seconds, above->seconds,
                   static_cast<double>(bytes - below.bytes) / (above->bytes - below.bytes));
}

// The choices of one stage for one range of blocks.
class Chooser {
 public:
  Chooser(const OpenPipeline& pipeline, StageId id, BlockRange range, Rings rings)
      : pipeline_(pipeline),
        stage_(pipeline.stages[id]),
        optimizer_(pipeline.problem->job.optimizer),
        recomputer_(*pipeline.recomputer),
        weights_(pipeline.weights->of(range)),
        demand_{range, stage_.in_flight, pipeline.recompute},
        around_(bytes_around(pipeline, id, range, rings)),
        timer_(pipeline, id, weights_, range, rings) {}

  bool is_pressed() const { return recomputer_.most_bytes(demand_) > limit_of(sized({}, false)); }

  std::optional<Level> cheapest() {
    const bool pressed = is_pressed();
    if (can_shard()) consider(sized({}, true), 0);
    consider(sized({}, false), 0);
    if (pressed && pipeline_.offload != Offload::kNever) consider_offloading(can_shard());
    return best_;
  }

  // The weights' side of the level that needs least, with activations that are still to be added.
  Level leanest_weights() const {
    Level least = sized({}, can_shard());
    if (pipeline_.offload == Offload::kNever) return least;
    for (const Ladder ladder : {Ladder::kStateFirst, Ladder::kStreaming}) {
      climb(ladder, 0, can_shard(), [&](const Level& from, const Level& to, const auto& between) {
        const Level next =
            to.host <= stage_.host_room ? to : as_far_as_the_host_allows(from, to, between);
        if (next.host <= stage_.host_room && corrected(next, 0) < corrected(least, 0)) least = next;
        return to.host <= stage_.host_room;
      });
    }
    return least;
  }

  Bytes least_bytes() const {
    return corrected(leanest_weights(), recomputer_.least_bytes(demand_));
  }

  Level leanest() const {
    Level level = leanest_weights();
    level.recomputation = recomputer_.leanest(demand_, *stage_.times);
    level.activations += level.recomputation.bytes;
    return level;
  }

 private:
  bool can_shard() const {
    return pipeline_.replicas() > 1 && is_elementwise(optimizer_) && weights_.trained() > 0;
  }

  Bytes corrected(const Level& level, Bytes recomputation) const {
    return level.fixed + stage_.correction.offset +
           static_cast<Bytes>(stage_.correction.factor * (level.activations + recomputation));
  }

  // What is left for the recomputation, in the units of the estimate.
  Bytes limit_of(const Level& level) const {
    return static_cast<Bytes>((stage_.room - level.fixed - stage_.correction.offset) /
                              stage_.correction.factor) -
           level.activations;
  }

  // All of a level's memory but for its recomputation.
  Level sized(const Offloading& offloading, bool sharded) const {
    Level level{.range = demand_.range, .offloading = offloading, .sharded = sharded};
    const double part = sharded ? 1.0 / pipeline_.replicas() : 1;
    const WeightGroup& staying = weights_.staying;
    double fixed = staying.weights + staying.trained + part * staying.state;
    double host = 0;
    Bytes piece = 0;
    for (int sort = 0; sort < kSortCount; ++sort) {
      const WeightGroup& group = weights_.groups[sort];
      const double streamed = offloading.streamed[sort], state = offloading.state[sort];
      fixed += (1 - streamed) * (group.weights + group.trained) + (1 - state) * part * group.state;
      host += streamed * (group.weights + group.trained + group.state) +
              (state - streamed) * part * group.state;
      if (streamed > 0) piece = std::max(piece, group.largest_piece);
    }
    if (piece == 0) level.offloading.window = 0;
    level.fixed = std::llround(fixed);
    level.host = std::llround(host);
    level.activations = around_ + piece + 2 * level.offloading.window;
    return level;
  }

  // Goes up a ladder's rungs while `visit(from, to, between)` says so. `between(share, up)` is the
  // level at that share of the way, rounded up or down to what whole weights can do.
  template <class Visit>
  void climb(Ladder ladder, Bytes window, bool sharded, const Visit& visit) const {
    Offloading now{.window = window};
    Level from = sized(now, sharded);
    const auto rung = [&](Sort sort, bool streams) {
      const WeightGroup& group = weights_.groups[sort];
      if ((streams ? group.weights : group.state) == 0) return true;
      const auto at = [&](double share) {
        Offloading next = now;
        next.state[sort] = std::max(next.state[sort], share);
        if (streams) next.streamed[sort] = share;
        return sized(next, sharded);
      };
      const Level to = at(1);
      const auto between = [&](double share, bool up) {
        const double steps = sort == kRegular ? 1024 : group.weights / group.largest;
        return at(std::clamp((up ? std::ceil(share * steps) : std::floor(share * steps)) / steps,
                             0.0, 1.0));
      };
      if (!visit(from, to, between)) return false;
      from = to;
      now = to.offloading;
      now.window = window;
      return true;
    };
    if (!rung(kTables, true)) return;
    if (ladder == Ladder::kStateFirst && !(rung(kRegular, false) && rung(kGiants, false))) return;
    if (rung(kRegular, true) && rung(kGiants, false)) rung(kGiants, true);
  }

  // The least that each depth of recomputation needs, with about its time, by ascending bytes.
  std::vector<Corner> corners() const {
    const TimeProfile& times = *stage_.times;
    const BlockRange range = demand_.range;
    const std::array<Seconds, 4> seconds = {times.recomputing(kKeepCostly, range),
                                            times.recomputing(kKeepOutputs, range),
                                            times.forward(range), 2 * times.forward(range)};
    std::vector<Corner> all;
    if (demand_.wish != Recompute::kAll) all.push_back({recomputer_.most_bytes(demand_), 0});
    for (size_t i = 0; i < seconds.size(); ++i) {
      const auto depth = static_cast<Depth>(i);
      if (depth == Depth::kSelective && demand_.wish == Recompute::kAll) continue;
      if (depth == Depth::kNested && !is_worth_nesting(all.back().bytes)) break;
      const Bytes bytes = recomputer_.least_bytes({range, demand_.in_flight, demand_.wish, depth});
      if (all.empty() || bytes < all.back().bytes) all.push_back({bytes, seconds[i]});
    }
    std::ranges::reverse(all);
    return all;
  }

  bool is_worth_nesting(Bytes without) const {
    return without - recomputer_.floor_bytes(demand_.range) > stage_.room / 16 ||
           corrected(leanest_weights(), without) > stage_.room;
  }

  // Time is about linear along a ladder and between corners, so the best mix has one of the two at
  // a corner.
  void consider_offloading(bool sharded) {
    const std::vector<Corner> all = corners();
    std::optional<Level> best;
    double best_exposed = 0;
    const auto weigh = [&](Level level, double exposed) {
      if (level.host > stage_.host_room || limit_of(level) < all.front().bytes) return;
      level.recomputation.seconds = seconds_at(all, limit_of(level));
      timer_.time_tasks(level, exposed);
      timer_.time_closing(level);
      if (best && merit(level) >= merit(*best)) return;
      best = level;
      best_exposed = exposed;
    };
    const Bytes regular = weights_.groups[kRegular].largest_piece;
    for (const auto [pieces, exposed] : kWindows) {
      for (const Ladder ladder : {Ladder::kStateFirst, Ladder::kStreaming}) {
        auto unmet = all.begin();
        const auto visit = [&](const Level& from, const Level& to, const auto& between) {
          // The room for copies is all taken by the first weight that is streamed.
          Level start = from;
          start.activations = to.activations;
          for (; unmet != all.end() && limit_of(to) >= unmet->bytes; ++unmet) {
            if (limit_of(from) >= unmet->bytes) continue;
            const double lacking = unmet->bytes - limit_of(start) + 2;
            weigh(between(lacking / (limit_of(to) - limit_of(start)), true), exposed);
          }
          if (unmet == all.end()) return false;
          if (to.host <= stage_.host_room) {
            weigh(to, exposed);
            return true;
          }
          weigh(as_far_as_the_host_allows(from, to, between), exposed);
          return false;
        };
        climb(ladder, static_cast<Bytes>(pieces * regular), sharded, visit);
      }
    }
    if (!best) return;
    best->recomputation = {};
    consider(*best, best_exposed);
  }

  template <class Between>
  Level as_far_as_the_host_allows(const Level& from, const Level& to,
                                  const Between& between) const {
    return between(static_cast<double>(stage_.host_room - from.host) / (to.host - from.host),
                   false);
  }

  double merit(const Level& level) const {
    return pipeline_.micro_batches * level.task() + level.tail();
  }

  void consider(Level level, double exposed) {
    if (level.host > stage_.host_room) return;
    timer_.time_tasks(level, exposed);
    timer_.time_closing(level);
    if (best_ && merit(level) >= merit(*best_)) return;
    const auto recomputation = recomputer_.cheapest(demand_, limit_of(level), *stage_.times);
    if (!recomputation) return;
    level.recomputation = *recomputation;
    level.activations += recomputation->bytes;
    timer_.time_tasks(level, exposed);
    if (!best_ || merit(level) < merit(*best_)) best_ = level;
  }

  const OpenPipeline& pipeline_;
  const OpenStage& stage_;
  const Optimizer& optimizer_;
  Recomputer& recomputer_;
  RangeWeights weights_;
  Recomputer::Demand demand_;
  Bytes around_;
  LevelTimer timer_;
  std::optional<Level> best_;
};

}  // namespace

std::optional<Level> cheapest_level(OpenPipeline& pipeline, StageId stage, BlockRange range,
                                    Rings rings) {
  Chooser chooser(pipeline, stage, range, rings);
  pipeline.pressed |= chooser.is_pressed();
  return chooser.cheapest();
}

Bytes least_bytes(const OpenPipeline& pipeline, StageId stage, BlockRange range, Rings rings) {
  return Chooser(pipeline, stage, range, rings).least_bytes();
}

Bytes floor_bytes(const OpenPipeline& pipeline, StageId stage, BlockRange range, Rings rings) {
  const Correction& correction = pipeline.stages[stage].correction;
  const Bytes activations =
      pipeline.recomputer->floor_bytes(range) + bytes_around(pipeline, stage, range, rings);
  return correction.offset + static_cast<Bytes>(correction.factor * activations);
}

Level leanest_level(const OpenPipeline& pipeline, StageId stage, BlockRange range) {
  return Chooser(pipeline, stage, range, Rings::kCounted).leanest();
}

Partition partition_of(const OpenPipeline& pipeline, const std::vector<Level>& levels) {
  Partition partition{.micro_batches = pipeline.micro_batches, .schedule = pipeline.schedule};
  for (StageId id = 0; id < pipeline.stage_count(); ++id) {
    const OpenStage& open = pipeline.stages[id];
    const Level& level = levels[id];
    if (id < pipeline.real_stage_count()) {
      partition.stages.push_back(
          {.blocks = level.range,
           .ranks = pipeline.seating[id],
           .workspace = open.workspace,
           .slots = pipeline.schedule == ScheduleKind::kZbAuto ? open.in_flight : 1});
    } else {
      partition.stages[pipeline.home(id)].later_blocks = level.range;
    }
    Levers& levers = partition.stages[pipeline.home(id)].levers;
    levers.dropped.merge(
        pipeline.recomputer->dropped(level.range, level.recomputation, *open.times));
    levers.offloaded.merge(pipeline.weights->residences(level.range, level.offloading));
    levers.window = std::max(levers.window, level.offloading.window);
    levers.sharded |= level.sharded;
  }
  return partition;
}

}  // namespace pipefit
