#include "partition/search/open_pipeline.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "partition/schedule/schedule.h"

namespace pipefit {
namespace {

// The workspace doubles at certain budgets. A device just below one gives up as much as one just
// above it has less, so that more memory never leaves less room.
Bytes room_of(const DeviceSpec& device, bool connected) {
  const Bytes workspace = workspace_of(device, Workspace::kAmple);
  DeviceSpec next{.kind = {.memory = device.kind.memory}, .budget = 64 * workspace};
  const Bytes room = device.budget - workspace;
  const Bytes at_next =
      next.budget > device.budget ? next.budget - workspace_of(next, Workspace::kAmple) : room;
  return std::min(room, at_next) - reserve_of(device, connected);
}

// The least share of its host's budget that a replica of the stage gets, if the devices of
// `sharing` divide it.
Bytes host_room_of(const Cluster& cluster, const std::vector<Rank>& ranks,
                   const std::map<int, int>& sharing) {
  Bytes least = std::numeric_limits<Bytes>::max();
  for (const Rank rank : ranks) {
    const Machine& machine = cluster[rank].machine;
    least = std::min(least, machine.memory / sharing.at(machine.index));
  }
  return least;
}

void count_by_node(const Cluster& cluster, const std::vector<Rank>& ranks,
                   std::map<int, int>& counts) {
  for (const Rank rank : ranks) ++counts[cluster[rank].machine.index];
}

// The two chunks of a stage divide its memory as they would need it if all took equally long.
void apportion(OpenPipeline& pipeline) {
  const TimeProfile& times = *pipeline.stages.front().times;
  const int blocks = pipeline.problem->chain.size();
  const int chunks = pipeline.stage_count();
  std::vector<double> totals(pipeline.real_stage_count());
  BlockRange range;
  for (StageId id = 0; id < chunks; ++id) {
    range = {range.end, range.end + 1};
    const Seconds until = times.both({0, blocks}) * (id + 1) / chunks * (1 + 1e-9);
    while (range.end < blocks - (chunks - 1 - id) && times.both({0, range.end + 1}) <= until)
      ++range.end;
    OpenStage& stage = pipeline.stages[id];
    stage.portion = 1 + pipeline.recomputer->most_bytes({range, stage.in_flight});
    for (const WeightGroup& group : pipeline.weights->of(range).groups)
      stage.portion += group.weights + group.trained + group.state;
    totals[pipeline.home(id)] += stage.portion;
  }
  for (StageId id = 0; id < chunks; ++id) {
    OpenStage& stage = pipeline.stages[id];
    stage.portion = std::clamp(stage.portion / totals[pipeline.home(id)], 0.15, 0.85);
    stage.room *= stage.portion;
    stage.host_room *= stage.portion;
  }
}

}  // namespace

ScheduleKind first_schedule(const Problem& problem, const Overrides& overrides) {
  return overrides.schedule && problem.training.trains() ? *overrides.schedule
                                                         : ScheduleKind::k1F1B;
}

double hope_of(ScheduleKind schedule, int stages, int micro_batches) {
  const int filling = stages - 1;
  // A micro-batch must still go through all stages and back.
  const double alone = traits_of(schedule).splits ? 1 + filling * 2.0 / 3 : stages;
  return std::max(alone, micro_batches + traits_of(schedule).ramp * filling) /
         (micro_batches + filling);
}

void OpenPipeline::share_hosts_equally() {
  std::map<int, int> sharing;
  for (StageId id = 0; id < real_stage_count(); ++id)
    count_by_node(problem->cluster, seating[id], sharing);
  for (StageId id = 0; id < stage_count(); ++id) {
    stages[id].host_room =
        std::min<Bytes>(stages[id].host_room,
                        stages[id].portion * host_room_of(problem->cluster, seating[id], sharing));
  }
}

const TimeProfile& Profiles::times(int64_t examples, const DeviceKind& kind) {
  auto& known = times_[examples];
  for (const auto& [other, profile] : known) {
    if (other == kind) return profile;
  }
  return known.emplace_back(kind, TimeProfile(problem_, keepings_, examples, kind)).second;
}

OpenPipeline Profiles::pipeline(const Seating& seating, int micro_batches,
                                const Overrides& overrides) {
  const Cluster& cluster = problem_.cluster;
  const auto stages = static_cast<int>(seating.size());
  const auto replicas = static_cast<int>(seating.front().size());
  const int64_t examples = micro_batch_size(problem_.job, replicas, micro_batches);
  const bool trains = problem_.training.trains();
  OpenPipeline open{
      .problem = &problem_,
      .weights = &weights_,
      .recomputer =
          &recomputers_.try_emplace(examples, problem_, keepings_, examples).first->second,
      .micro_batches = micro_batches,
      .schedule = first_schedule(problem_, overrides),
      .recompute = trains ? overrides.recompute : Recompute::kNever,
      .offload = overrides.offload};
  const Topology topology(cluster, seating);
  const std::vector<StageDevice> devices = stage_devices(cluster, seating);
  const ScheduleTraits& traits = traits_of(open.schedule);
  const std::vector<int> slots = slots_under(open.schedule, stages, micro_batches);
  for (int chunk = 0; chunk < std::ssize(slots); ++chunk) {
    const StageId id = traits.home(chunk, stages);
    const StageId next = chunk + 1 < std::ssize(slots) ? traits.home(chunk + 1, stages) : id;
    std::map<int, int> sharing;
    count_by_node(cluster, seating[id], sharing);
    OpenStage stage{.device = devices[id],
                    .times = &times(examples, devices[id].kind),
                    .before = chunk > 0 ? open.stages.back().after : Link(),
                    .after = next != id ? link_between(cluster, seating, id, next) : Link(),
                    .ring = replicas > 1 ? topology.ring_link(std::span(&id, 1)) : Link(),
                    .in_flight = trains ? slots[chunk] : 1,
                    .workspace = std::numeric_limits<Bytes>::max(),
                    .room = std::numeric_limits<Bytes>::max(),
                    .host_room = host_room_of(cluster, seating[id], sharing)};
    for (const Rank rank : seating[id]) {
      stage.workspace = std::min(stage.workspace, workspace_of(cluster[rank], Workspace::kAmple));
      stage.room = std::min(stage.room, room_of(cluster[rank], stages * replicas > 1));
    }
    open.stages.push_back(std::move(stage));
    open.seating.push_back(seating[id]);
  }
  if (open.is_folded()) apportion(open);
  return open;
}

// A stage can start only once a micro-batch has come through those before it, which must still run
// its backward pass at the end. This gives each stage all the work that it can then do in one unit.
Seconds Profiles::least_step_seconds(const Seating& seating, int micro_batches) {
  const int64_t examples =
      micro_batch_size(problem_.job, std::ssize(seating.front()), micro_batches);
  // From the last stage back, each takes all that it can or, if it is slow, nothing.
  double done = 0;
  for (const std::vector<Rank>& ranks : std::views::reverse(seating)) {
    Seconds all = 0;
    for (const Rank rank : {ranks.front(), ranks.back()}) {
      const TimeProfile& profile = times(examples, problem_.cluster[rank].kind);
      all = std::max(all, profile.both({0, problem_.chain.size()}));
    }
    done = std::max(done, done + (1 / all - done) / micro_batches);
  }
  return 1 / done;
}

}  // namespace pipefit
