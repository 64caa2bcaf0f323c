#include "partition/search/grids.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "ir/error.h"
#include "ir/text.h"
#include "partition/search/search.h"

namespace pipefit {
namespace {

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

// Micro-batches of 1, 2, 3, 4, 6, 8, 12... examples, and as few micro-batches as that.
std::vector<int> micro_batch_counts(int64_t examples) {
  std::set<int> counts;
  for (int64_t power = 1; power <= examples; power *= 2) {
    for (const int64_t n : {power, std::min(power * 3, examples)}) {
      for (const int64_t size : {n, ceil_div(examples, n)}) {
        counts.insert(
            static_cast<int>(std::min<int64_t>(ceil_div(examples, size), kMostMicroBatches)));
      }
    }
  }
  return {counts.begin(), counts.end()};
}

// Neighbours in an order become replicas of a stage: they are most likely to be alike.
std::vector<std::vector<Rank>> in_stages(const std::vector<Rank>& order, int replicas) {
  std::vector<std::vector<Rank>> stages;
  for (auto first = order.begin(); first != order.end(); first += replicas) {
    stages.emplace_back(first, first + replicas);
  }
  return stages;
}

// The devices with most memory, or the fastest. Each choice comes in the order of the list; with
// the best first, where most micro-batches are in flight; and with the best at both ends, where the
// embedding and the output layer are. Equal devices leave one placement.
std::vector<std::vector<std::vector<Rank>>> placements(const Cluster& cluster, int stages,
                                                       int replicas) {
  std::vector<std::vector<std::vector<Rank>>> found;
  const auto alike = [&](const std::vector<Rank>& a, const std::vector<Rank>& b) {
    return std::ranges::equal(a, b, [&](Rank x, Rank y) { return cluster[x] == cluster[y]; });
  };
  const auto add = [&](const std::vector<std::vector<Rank>>& ranks) {
    const auto same = [&](const auto& other) { return std::ranges::equal(ranks, other, alike); };
    if (std::ranges::none_of(found, same)) found.push_back(ranks);
  };
  for (const bool by_speed : {false, true}) {
    std::vector<Rank> best(cluster.size());
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, std::greater(), [&](Rank rank) {
      const DeviceSpec& device = cluster[rank];
      return std::tuple(by_speed ? device.kind.flops : 0, device.budget - reserve_of(device, true),
                        device.kind.flops);
    });
    best.resize(static_cast<size_t>(stages) * replicas);
    std::vector<Rank> listed = best;
    std::ranges::sort(listed);
    add(in_stages(listed, replicas));

    std::vector<std::vector<Rank>> ranks = in_stages(best, replicas);
    add(ranks);
    std::rotate(ranks.begin() + 1, ranks.begin() + std::min(2, stages), ranks.end());
    add(ranks);
  }
  return found;
}

// More replicas only help where they make the largest share of the batch smaller. Among many
// devices, the counts well below the most are thinned out to the powers of two.
bool worth_trying(int replicas, int most, int64_t batch) {
  if (replicas == 1 || replicas == most) return true;
  const bool shrinks_share = ceil_div(batch, replicas) < ceil_div(batch, replicas - 1);
  return shrinks_share &&
         (most <= 16 || 4 * replicas > 3 * most || (replicas & (replicas - 1)) == 0);
}

}  // namespace

std::vector<Grid> grids_to_try(const Problem& problem, const Overrides& overrides) {
  check_overrides(problem, overrides);
  const auto devices = static_cast<int>(problem.cluster.size());
  // Counted in what cannot be split.
  const int64_t batch = problem.training.mixing.empty() ? problem.job.groups() : 1;
  const int most_stages =
      overrides.stages.value_or(std::min({devices, problem.chain.size(), kMostStages}));

  std::vector<Grid> grids;
  for (int stages = overrides.stages.value_or(1); stages <= most_stages; ++stages) {
    const auto most = static_cast<int>(std::min<int64_t>(devices / stages, batch));
    for (int replicas = 1; replicas <= most; ++replicas) {
      const int64_t examples = ceil_div(batch, replicas);
      const bool wanted = overrides.replicas ? replicas == *overrides.replicas
                                             : worth_trying(replicas, most, batch);
      if (!wanted || overrides.micro_batches.value_or(1) > examples) continue;
      for (auto& ranks : placements(problem.cluster, stages, replicas)) {
        grids.push_back({std::move(ranks), overrides.micro_batches
                                               ? std::vector{*overrides.micro_batches}
                                               : micro_batch_counts(examples)});
      }
    }
  }
  return grids;
}

}  // namespace pipefit
