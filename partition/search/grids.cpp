#include "partition/search/grids.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/text.h"
#include "partition/search/open_pipeline.h"
#include "partition/search/placements.h"
#include "partition/search/search.h"

namespace pipefit {
namespace {

int most_stages_of(const Problem& problem, const Overrides& overrides) {
  return problem.chain.size() / traits_of(first_schedule(problem, overrides)).chunks(1);
}

void check_overrides(const Problem& problem, const Overrides& overrides) {
  const int64_t stages = overrides.stages.value_or(1);
  const int64_t replicas = overrides.replicas.value_or(1);
  const int64_t micro_batches = overrides.micro_batches.value_or(1);
  if (std::min({stages, replicas, micro_batches}) < 1 || micro_batches > kMostMicroBatches) {
    reject("--stages, --replicas and --micro-batches must be at least 1, and the last at most {}.",
           kMostMicroBatches);
  }
  if (stages * replicas > std::ssize(problem.cluster)) {
    reject("a layout of {} x {} needs {} devices, but --devices has {}.", counted(stages, "stage"),
           counted(replicas, "replica"), stages * replicas, problem.cluster.size());
  }
  if (stages > problem.chain.size()) {
    reject("--stages {} is too many: this model can be cut into at most {} parts.", stages,
           problem.chain.size());
  }
  if (stages > most_stages_of(problem, overrides)) {
    reject(
        "this --schedule needs two parts of the model for each stage, so {} in all, but it can "
        "be cut into at most {}.",
        2 * stages, problem.chain.size());
  }
  if (!problem.training.mixing.empty() && (replicas > 1 || micro_batches > 1)) {
    reject(
        "--replicas {} with --micro-batches {} would split a batch, but this model mixes its "
        "examples: {}. Use --stages to spread it over devices.",
        replicas, micro_batches, problem.training.mixing);
  }
  if (const Job& job = problem.job;
      job.norm_group > 1 &&
      (replicas > job.groups() || micro_batches > ceil_div(job.groups(), replicas))) {
    reject(
        "--replicas {} with --micro-batches {} would split the {} examples that share the "
        "statistics of a batch norm. Use fewer, or a smaller --norm-group, which changes the "
        "numbers.",
        replicas, micro_batches, job.norm_group);
  }
  if (replicas > problem.job.batch) {
    reject("--replicas {} is more than the {} examples of a batch.", replicas, problem.job.batch);
  }
  if (micro_batches > ceil_div(problem.job.batch, replicas)) {
    reject("--micro-batches {} is more than the {} examples that a replica gets of each batch.",
           micro_batches, ceil_div(problem.job.batch, replicas));
  }
}

// Up to these, nothing is thinned out.
constexpr int kFewDevices = 8;
constexpr int64_t kFewExamples = 64;

// The fewest micro-batches for each size: 1, 2, 3, 4, 6, 8, 12... examples, and as few
// micro-batches as that; or for every size.
std::vector<int> micro_batch_counts(int64_t examples, bool every_size) {
  std::set<int> counts;
  const auto add = [&](int64_t size) {
    counts.insert(static_cast<int>(std::min<int64_t>(ceil_div(examples, size), kMostMicroBatches)));
  };
  for (int64_t size = 1; every_size && size <= examples; ++size) add(size);
  for (int64_t power = 1; power <= examples; power *= 2) {
    for (const int64_t n : {power, std::min(power * 3, examples)}) {
      add(n);
      add(ceil_div(examples, n));
    }
  }
  return {counts.begin(), counts.end()};
}

// More replicas save time only where they make the largest share of the batch smaller, though they
// always shard the optimizer's state further. Among many devices, the counts well below the most
// are thinned out to the powers of two and those that fill a natural set of devices.
std::set<int> replica_counts(const Placements& placements, int stages, int most, int64_t batch) {
  std::set<int> counts = {1, most};
  const auto add_fewest_as_fast_as = [&](int replicas) {
    counts.insert(static_cast<int>(ceil_div(batch, ceil_div(batch, replicas))));
  };
  for (int replicas = 2; replicas <= most; ++replicas) {
    if (most <= kFewDevices) {
      counts.insert(replicas);
    } else if (most <= 16 || 4 * replicas > 3 * most || (replicas & (replicas - 1)) == 0) {
      add_fewest_as_fast_as(replicas);
    }
  }
  for (const int devices : placements.natural_counts()) {
    if (devices >= stages) add_fewest_as_fast_as(std::min(devices / stages, most));
  }
  return counts;
}

}  // namespace

std::vector<Grid> grids_to_try(const Problem& problem, const Overrides& overrides) {
  check_overrides(problem, overrides);
  const auto devices = static_cast<int>(problem.cluster.size());
  // Counted in what cannot be split.
  const int64_t batch = problem.training.mixing.empty() ? problem.job.groups() : 1;
  const int most_stages = overrides.stages.value_or(
      std::min({devices, most_stages_of(problem, overrides), kMostStages}));

  const Placements placements(problem.cluster);
  std::vector<Grid> grids;
  for (int stages = overrides.stages.value_or(1); stages <= most_stages; ++stages) {
    const auto most = static_cast<int>(std::min<int64_t>(devices / stages, batch));
    for (const int replicas : overrides.replicas
                                  ? std::set{*overrides.replicas}
                                  : replica_counts(placements, stages, most, batch)) {
      const int64_t examples = ceil_div(batch, replicas);
      if (replicas > most || overrides.micro_batches.value_or(1) > examples) continue;
      const std::vector<int> micro_batches =
          overrides.micro_batches
              ? std::vector{*overrides.micro_batches}
              : micro_batch_counts(examples, devices <= kFewDevices && examples <= kFewExamples);
      for (Seating& seating : placements.of(stages, replicas)) {
        grids.push_back({std::move(seating), micro_batches});
      }
    }
  }
  return grids;
}

}  // namespace pipefit
