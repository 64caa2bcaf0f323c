#include "partition/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "ir/error.h"
#include "ir/training/tiles.h"
#include "partition/cost.h"
#include "partition/lower/lower.h"
#include "partition/lower/prepare.h"
#include "partition/lower/summary.h"
#include "partition/search/polish.h"
#include "partition/search/search.h"
#include "partition/verify/verify.h"

namespace pipefit {
namespace {

// Smaller tiles would make the products slow, and more would save little.
constexpr int64_t kLeastTile = 512;
constexpr int64_t kMostTiles = 16;

Job job_for(const TrainingGraph& training, Job job) {
  if (!training.trains() && !training.uses_norm_groups) job.norm_group = 1;
  return job;
}

void require_precision(const Cluster& cluster, DType precision) {
  for (const DeviceSpec& device : cluster) {
    if (has_precision(device.kind, precision)) continue;
    const auto all_have_fp16 = std::ranges::all_of(cluster, [](const DeviceSpec& other) {
      return has_precision(other.kind, DType::kFloat16);
    });
    reject(
        "a {} has no {}: that takes compute capability {}.0, and it has {}.x. Use --precision {}.",
        device.kind.name, short_name_of(precision), least_generation(precision),
        device.kind.generation, all_have_fp16 ? "fp16 or fp32" : "fp32");
  }
}

void require_schedule(const TrainingGraph& training, ScheduleKind schedule) {
  if (training.outputs.empty() || schedule == ScheduleKind::kGPipe) return;
  reject(
      "a loss in Python needs all forward tasks before any backward one, so --schedule cannot be "
      "{}. Use gpipe, or leave it out.",
      traits_of(schedule).name);
}

Overrides overrides_for(const TrainingGraph& training, Overrides overrides) {
  if (overrides.schedule) require_schedule(training, *overrides.schedule);
  if (!training.outputs.empty()) overrides.schedule = ScheduleKind::kGPipe;
  return overrides;
}

double flops_of(const TrainingGraph& training, const Bindings& sizes) {
  double flops = 0;
  for (NodeId id = 0; id < training.graph.node_count(); ++id) {
    const Node& node = training.graph.node(id);
    const Phase phase = training.phases[id];
    if (node.op->work && (phase == Phase::kForward || is_backward(phase)))
      flops += effort_of(training.graph, node, sizes).flops;
  }
  return flops;
}

// A graph to plan: the job's own, or that with its output layers in tiles.
class Variant {
 public:
  Variant(const TrainingGraph& training, int tiles, const Job& job, const Cluster& cluster)
      : plain_(training),
        tiles_(tiles),
        tiled_(tiles > 1 ? std::optional(with_tiles(training, tiles)) : std::nullopt),
        problem_{tiled_ ? *tiled_ : training, {}, job_for(training, job), cluster} {
    require_precision(cluster, training.precision);
  }
  Variant(const Variant&) = delete;  // The problem refers to the graph.
  Variant& operator=(const Variant&) = delete;

  const Problem& problem() const { return problem_; }

  void cut_for(const Overrides& overrides) {
    const int stages = traits_of(overrides.schedule.value_or(ScheduleKind::k1F1B))
                           .chunks(overrides.stages.value_or(
                               std::min<int>(std::ssize(problem_.cluster), kMostStages)));
    problem_.chain = contract(problem_.training, typical_sizes(), stages);
  }
  void cut_at(const std::vector<NodeId>& cuts) {
    problem_.chain = contract_at(problem_.training, typical_sizes(), cuts);
  }

  // Adds what no search needs to know.
  Plan completed(Plan plan) const {
    if (const std::vector<Bytes> room = room_to_prepare(problem_, plan); !room.empty()) {
      Plan quicker = lower(problem_, plan.partition, room);
      if (quicker.fits()) plan = std::move(quicker);
    }
    plan.tiles = tiles_;
    plan.blocks = summarise_blocks(problem_, plan.partition);
    if (!tiled_) return plan;
    plan.stages[plan.partition.home(plan.partition.chunk_count() - 1)].levels.tiled = true;
    const Bindings& sizes = plan.programs.front().largest;
    plan.prediction.flops_without_recompute =
        flops_of(plain_, sizes) * problem_.job.batch / sizes.at(kBatch);
    return plan;
  }

 private:
  Bindings typical_sizes() const { return problem_.job.sizes(problem_.job.norm_group); }

  const TrainingGraph& plain_;
  int tiles_;
  std::optional<TrainingGraph> tiled_;
  Problem problem_;
};

// Kernels are slower with little scratch space, so it is the last thing to give up.
Plan with_less_workspace(const Problem& problem, Plan plan) {
  Partition partition = plan.partition;
  for (StageId id = 0; id < partition.stage_count(); ++id) {
    Stage& stage = partition.stages[id];
    if (plan.headroom(id) >= 0) continue;
    Bytes least = stage.workspace;
    for (const Rank rank : stage.ranks)
      least = std::min(least, workspace_of(problem.cluster[rank], Workspace::kLean));
    const Bytes left = stage.workspace + plan.headroom(id);
    if (left < least) return plan;
    stage.workspace = static_cast<Bytes>(std::bit_floor(static_cast<uint64_t>(left)));
  }
  return partition == plan.partition ? std::move(plan) : lower(problem, partition);
}

class Planner {
 public:
  Planner(const TrainingGraph& training, const Job& job, const Cluster& cluster,
          const Overrides& overrides)
      : overrides_(overrides_for(training, overrides)), plain_(training, 1, job, cluster) {
    plain_.cut_for(overrides_);
  }

  Plan fastest(Care care) {
    Found found = fastest_plan(plain_.problem(), overrides_, kNever, care);
    if (const Variant* variant = found.pressed ? tiled() : nullptr) {
      const Seconds to_beat = found.plan ? price_of(*found.plan) : kNever;
      if (Found other = fastest_plan(variant->problem(), overrides_, to_beat, care); other.plan)
        return scheduled(*variant, std::move(other));
    }
    return found.plan ? scheduled(plain_, std::move(found)) : leanest();
  }

  Plan leanest() {
    Plan plan = leanest_of(plain_);
    const Variant* variant = plan.fits() ? nullptr : tiled();
    if (!variant) return plan;
    Plan other = leanest_of(*variant);
    return other.fits() || other.least_headroom() > plan.least_headroom() ? std::move(other)
                                                                          : std::move(plan);
  }

 private:
  static constexpr Seconds kNever = std::numeric_limits<Seconds>::infinity();

  Plan scheduled(const Variant& variant, Found found) const {
    return variant.completed(with_best_schedule(variant.problem(), overrides_, std::move(found)));
  }

  Plan leanest_of(const Variant& variant) const {
    const Problem& problem = variant.problem();
    return variant.completed(with_less_workspace(problem, leanest_plan(problem, overrides_)));
  }

  // Tiles compute the logits twice, so they count as recomputation.
  const Variant* tiled() {
    const Problem& plain = plain_.problem();
    const bool allowed = overrides_.recompute != Recompute::kNever || !plain.training.trains();
    if (!std::exchange(has_tried_tiles_, true) && allowed) {
      const int64_t classes = tileable_classes(plain.training);
      if (const int most = std::min(classes / kLeastTile, kMostTiles); most > 1) {
        const int tiles = ceil_div(classes, tile_width(classes, most));
        tiled_.emplace(plain.training, tiles, plain.job, plain.cluster).cut_for(overrides_);
      }
    }
    const int chunks = traits_of(overrides_.schedule.value_or(ScheduleKind::k1F1B))
                           .chunks(overrides_.stages.value_or(1));
    return tiled_ && tiled_->problem().chain.size() >= chunks ? &*tiled_ : nullptr;
  }

  Overrides overrides_;
  Variant plain_;
  std::optional<Variant> tiled_;
  bool has_tried_tiles_ = false;
};

Plan verified(Plan plan) {
  if (plan.fits()) verify(plan.programs, plan.evaluations);
  return plan;
}

}  // namespace

StageId Plan::tightest_stage() const {
  StageId tightest = 0;
  for (StageId stage = 1; stage < std::ssize(stages); ++stage) {
    if (headroom(stage) < headroom(tightest)) tightest = stage;
  }
  return tightest;
}

bool Plan::fits_hosts() const { return std::ranges::all_of(hosts, &HostUse::fits); }

Plan replay_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster, int tiles,
                 const std::vector<NodeId>& cuts, const Partition& partition) {
  require_schedule(training, partition.schedule);
  Variant variant(training, tiles, job, cluster);
  variant.cut_at(cuts);
  return verified(variant.completed(lower(variant.problem(), partition)));
}

Plan draft_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
                const Overrides& overrides) {
  return Planner(training, job, cluster, overrides).leanest();
}

Plan unverified_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
                     const Overrides& overrides) {
  return Planner(training, job, cluster, overrides).fastest(Care::kQuick);
}

Plan make_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
               const Overrides& overrides) {
  return verified(Planner(training, job, cluster, overrides).fastest(Care::kFull));
}

}  // namespace pipefit
