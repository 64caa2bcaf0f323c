#include "partition/search/level_timer.h"

#include <algorithm>

#include "partition/cost.h"
#include "partition/lower/buckets.h"

namespace pipefit {
namespace {

constexpr double kDeferred = 0.9;  // The share of the weight gradients that have room to wait.

Seconds crossing(const Link& link, Bytes values, Bytes gradients) {
  if (link == Link()) return 0;
  return transfer_seconds(link, values) + transfer_seconds(link, gradients);
}

}  // namespace

LevelTimer::LevelTimer(const OpenPipeline& pipeline, StageId id, const RangeWeights& weights,
                       BlockRange range, Rings rings)
    : pipeline_(pipeline), stage_(pipeline.stages[id]), weights_(weights), is_first_(id == 0) {
  if (rings == Rings::kIgnored) return;
  const MemoryProfile& memory = pipeline.recomputer->memory();
  in_ = crossing(stage_.before, memory.entering(range), memory.gradients_out(range));
  out_ = crossing(stage_.after, memory.leaving(range), memory.gradients_in(range));
}

void LevelTimer::time_tasks(Level& level, double exposed) const {
  const Seconds forward = stage_.times->forward(level.range);
  const double again = forward > 0 ? level.recomputation.seconds / forward : 0;
  double forward_bytes = 0, backward_bytes = 0;
  for (int sort = 0; sort < kSortCount; ++sort) {
    const WeightGroup& group = weights_.groups[sort];
    // A copy's latency counts as the bytes that would take as long.
    const Link& link = stage_.device.host.link;
    const double bytes = group.forward_reads + group.backward_reads + group.adds;
    if (bytes == 0) continue;
    const double share = level.offloading.streamed[sort] *
                         (1 + group.pieces * link.latency * link.bandwidth / bytes);
    forward_bytes += share * group.forward_reads;
    backward_bytes += share * (group.backward_reads + again * group.forward_reads +
                               std::min(2, pipeline_.micro_batches) * group.adds);
  }
  const auto beside = [&](Seconds kernels, double bytes) {
    const Seconds copies = bytes / stage_.device.host.link.bandwidth;
    return std::max(kernels, copies) + exposed * std::min(kernels, copies);
  };
  level.forward = beside(forward, forward_bytes);
  level.backward =
      beside(stage_.times->backward(level.range) + level.recomputation.seconds, backward_bytes);
  // What is recomputed is not there to wait for its weight gradients.
  const Seconds cheap = stage_.times->recomputing(kKeepCostly, level.range);
  const double kept = 1 - (level.recomputation.seconds - cheap) / std::max(forward, 1e-12);
  level.deferrable = std::clamp(kept, 0.0, kDeferred) * stage_.times->deferrable(level.range);
  level.in = in_;
  level.out = out_;
}

// Only the first stage can all-reduce during its last task: the others send after it.
void LevelTimer::time_closing(Level& level) const {
  const StageDevice& device = stage_.device;
  const Optimizer& optimizer = pipeline_.problem->job.optimizer;
  const Bytes trained = weights_.trained();
  if (trained == 0) return;
  Bytes streamed = 0, travelling = 0;
  for (int sort = 0; sort < kSortCount; ++sort) {
    const Offloading& shares = level.offloading;
    streamed += shares.streamed[sort] * weights_.groups[sort].trained;
    travelling += (shares.state[sort] - shares.streamed[sort]) * weights_.groups[sort].trained;
  }
  const Bytes resident = trained - streamed;
  const int replicas = pipeline_.replicas();
  const int parts = level.sharded ? replicas : 1;
  const int64_t buckets = ceil_div(resident + 1, kBucketBytes);
  const auto pass_over = [](const DeviceKind& kind, Bytes bytes) {
    return bytes == 0 ? 0 : kernel_seconds(kind, {.bytes = static_cast<double>(bytes)});
  };
  const auto copying = [&](Bytes bytes) { return bytes / device.host.link.bandwidth; };
  const auto on_host = [&](Bytes bytes) {
    return bytes == 0 ? 0 : update_seconds(device.host.processor, bytes, optimizer);
  };

  level.opening = buckets * pass_over(device.kind, resident / buckets);
  level.summing = buckets * pass_over(device.kind, resident / buckets / parts) +
                  pass_over(device.host.processor, streamed);
  level.updating =
      buckets * update_seconds(device.kind, (resident - travelling) / buckets / parts, optimizer) +
      std::max(copying(3 * travelling / parts), on_host(travelling / parts)) + on_host(streamed);
  if (replicas == 1) return;
  const Seconds one =
      all_reduce_seconds(stage_.ring, resident / buckets, replicas) / (level.sharded ? 2 : 1);
  const Seconds hidden = is_first_ ? (buckets - 1) * std::min(one, level.backward / buckets) : 0;
  level.summing +=
      buckets * one - hidden +
      std::max(all_reduce_seconds(stage_.ring, streamed, replicas), copying(2 * streamed));
  if (level.sharded) level.updating += buckets * one;
}

}  // namespace pipefit
