#include "partition/search/search.h"

#include <algorithm>
#include <limits>
#include <list>
#include <map>
#include <ranges>

#include "partition/lower/lower.h"
#include "partition/search/balance.h"
#include "partition/search/grids.h"

namespace pipefit {
namespace {

// Lowering is the costly part of the search.
constexpr int kMostLowerings = 32;
constexpr int kMostFinalists = 4;
constexpr int kMostShrinkings = 3;

// Makes each profile once. They stay where they are.
class Profiles {
 public:
  explicit Profiles(const Problem& problem) : problem_(problem) {}

  OpenPipeline pipeline(const Grid& grid, int micro_batches, Recompute recompute) {
    const auto replicas = static_cast<int>(grid.ranks.front().size());
    const int64_t examples = micro_batch_size(problem_.job, replicas, micro_batches);
    if (!problem_.training.trains()) recompute = Recompute::kNever;
    OpenPipeline open{.micro_batches = micro_batches, .recompute = recompute, .examples = examples};
    for (const std::vector<Rank>& ranks : grid.ranks) {
      const StageDevice device = stage_device(problem_, ranks, replicas * std::ssize(grid.ranks));
      open.stages.push_back({ranks, device, &times(examples, device.kind)});
    }
    return open;
  }

  const MemoryProfile& memory(int64_t examples) {
    return memory_.try_emplace(examples, problem_, examples).first->second;
  }

 private:
  const TimeProfile& times(int64_t examples, const DeviceKind& kind) {
    auto& known = times_[examples];
    for (const auto& [other, profile] : known) {
      if (other == kind) return profile;
    }
    return known.emplace_back(kind, TimeProfile(problem_, examples, kind)).second;
  }

  const Problem& problem_;
  std::map<int64_t, MemoryProfile> memory_;
  std::map<int64_t, std::list<std::pair<DeviceKind, TimeProfile>>> times_;
};

// Makes the estimate agree with the packed arena on each stage that is over its budget, so that the
// same choice is not made again.
void correct(OpenPipeline& pipeline, const Balance& balance, const Plan& plan) {
  for (StageId id = 0; id < std::ssize(pipeline.stages); ++id) {
    const StageMemory& estimate = balance.memory[id];
    const double found = static_cast<double>(plan.programs[id].arena_bytes - estimate.fixed) /
                         std::max<Bytes>(estimate.activations, 1);
    double& correction = pipeline.stages[id].correction;
    correction = plan.headroom(id) < 0 ? std::max(found, 1.01 * correction) : found;
  }
}

// Best first. A candidate is ranked by a bound on its step time, then by the estimate of its
// balance, and is lowered, packed and simulated only if that still puts it first.
std::optional<Plan> fastest_that_fits(const Problem& problem, Profiles& profiles,
                                      std::vector<OpenPipeline> pipelines) {
  struct Candidate {
    OpenPipeline pipeline;
    std::optional<Balance> balance;
  };
  std::multimap<Seconds, Candidate> queue;
  for (OpenPipeline& pipeline : pipelines) {
    const Seconds bound = least_step_seconds(problem, pipeline);
    queue.emplace(bound, Candidate{std::move(pipeline)});
  }

  std::optional<Plan> best;
  int lowerings = 0;
  int finalists = 0;
  while (!queue.empty() && lowerings < kMostLowerings && finalists < kMostFinalists &&
         !(best && best->prediction.step_seconds <= queue.begin()->first)) {
    Candidate candidate = std::move(queue.extract(queue.begin()).mapped());
    if (candidate.balance) {
      ++lowerings;
      Plan plan = lower(problem, candidate.balance->partition);
      if (plan.fits()) {
        ++finalists;
        if (!best || plan.prediction.step_seconds < best->prediction.step_seconds)
          best = std::move(plan);
        continue;
      }
      correct(candidate.pipeline, *candidate.balance, plan);
    }
    candidate.balance =
        fastest_balance(problem, candidate.pipeline, profiles.memory(candidate.pipeline.examples));
    if (!candidate.balance) continue;
    const Seconds estimate = candidate.balance->cost;
    queue.emplace(estimate, std::move(candidate));
  }
  return best;
}

// The plan that is least over its budget, from the pipeline whose estimate is.
Plan smallest(const Problem& problem, Profiles& profiles, std::vector<OpenPipeline> pipelines) {
  // Long pipelines tend to need least, and then cut the other searches short.
  OpenPipeline* closest = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (OpenPipeline& next : std::views::reverse(pipelines)) {
    for (OpenStage& stage : next.stages) stage.correction = 1;
    // Of two that need the same, the shorter is better.
    if (const auto balance =
            smallest_balance(problem, next, profiles.memory(next.examples), least * (1 + 1e-9))) {
      closest = &next;
      least = balance->cost;
    }
  }
  OpenPipeline& pipeline = *closest;

  std::optional<Plan> best;
  for (int attempt = 0; attempt < kMostShrinkings && !(best && best->fits()); ++attempt) {
    const Balance balance =
        *smallest_balance(problem, pipeline, profiles.memory(pipeline.examples));
    Plan plan = lower(problem, balance.partition);
    correct(pipeline, balance, plan);
    if (best && plan.least_headroom() <= best->least_headroom()) break;
    best = std::move(plan);
  }
  return std::move(*best);
}

}  // namespace

Plan leanest_plan(const Problem& problem, const Overrides& overrides) {
  Profiles profiles(problem);
  std::vector<OpenPipeline> pipelines;
  for (const Grid& grid : grids_to_try(problem, overrides)) {
    pipelines.push_back(profiles.pipeline(grid, grid.micro_batches.back(), overrides.recompute));
  }
  return smallest(problem, profiles, std::move(pipelines));
}

Plan fastest_plan(const Problem& problem, const Overrides& overrides) {
  Profiles profiles(problem);
  std::vector<OpenPipeline> pipelines;
  for (const Grid& grid : grids_to_try(problem, overrides)) {
    for (const int micro_batches : grid.micro_batches) {
      pipelines.push_back(profiles.pipeline(grid, micro_batches, overrides.recompute));
    }
  }
  std::optional<Plan> plan = fastest_that_fits(problem, profiles, std::move(pipelines));
  return plan ? std::move(*plan) : leanest_plan(problem, overrides);
}

}  // namespace pipefit
