#include "partition/lower/lower.h"

#include <algorithm>

#include "partition/cost.h"
#include "partition/lower/arena.h"
#include "partition/lower/passes.h"
#include "partition/lower/stage.h"
#include "partition/lower/timing.h"

namespace pipefit {
namespace {

constexpr size_t kLargestTensors = 5;

std::vector<NamedBytes> largest_tensors(const Program& program, const Optimizer& optimizer,
                                        std::vector<NamedBytes> tensors) {
  const auto states = std::ssize(state_names(optimizer));
  const char* with =
      states == 0 ? ", with its gradient" : ", with its gradient and optimizer state";
  for (const StoredWeight& weight : program.weights) {
    const bool trained = weight.gradient.buffer != kNone;
    tensors.push_back({weight.name + (trained ? with : ""),
                       weight.data.type.bytes({}) * (trained ? 2 + states : 1)});
  }
  std::ranges::stable_sort(tensors, std::greater(), &NamedBytes::bytes);
  tensors.resize(std::min(tensors.size(), kLargestTensors));
  return tensors;
}

StageSummary summarise(const Pipeline& pipeline, const Program& program, const StageDevice& device,
                       Peak peak) {
  StageSummary summary{
      .usable = device.usable, .workspace = device.workspace, .live_peak = peak.bytes};
  for (const NodeId id : pipeline.passes[program.stage][kForwardPass]) {
    const std::string& path = pipeline.problem.training.graph.node(id).path;
    if (summary.first_layer.empty()) summary.first_layer = path;
    if (!path.empty()) summary.last_layer = path;
  }
  for (const Buffer& buffer : program.buffers) {
    if (buffer.purpose == Purpose::kWeights) summary.weights += buffer.size;
    if (buffer.purpose == Purpose::kGradients) summary.gradients += buffer.size;
    if (buffer.purpose == Purpose::kOptimizer) summary.optimizer += buffer.size;
  }
  summary.activations = program.arena_bytes - summary.weights - summary.gradients -
                        summary.optimizer - summary.workspace;
  summary.largest =
      largest_tensors(program, pipeline.problem.job.optimizer, std::move(peak.activations));
  return summary;
}

}  // namespace

Plan lower(const Problem& problem, const Partition& partition) {
  Pipeline pipeline{problem, partition,
                    one_forward_one_backward(partition.stage_count(), partition.micro_batches),
                    find_routes(problem, partition), make_buckets(problem, partition)};
  Plan plan{problem.cluster, partition, pipeline.schedule.name};
  plan.mixing = problem.training.mixing;
  std::vector<StageDevice> devices;
  for (const Stage& stage : partition.stages) {
    devices.push_back(stage_device(problem, stage.ranks, plan.devices_in_use()));
    pipeline.passes.push_back({nodes_of_pass(problem, stage, kForwardPass),
                               nodes_of_pass(problem, stage, kBackwardPass)});
  }
  size_rings(pipeline.schedule, pipeline.routes.channels);

  Timing timing = predict_timing(pipeline, devices);
  pipeline.order = std::move(timing.order);
  plan.prediction = timing.prediction;

  for (StageId id = 0; id < partition.stage_count(); ++id) {
    LoweredStage stage = lower_stage(pipeline, id, devices[id].workspace);
    Peak peak = place_buffers(stage, pipeline.schedule.in_flight(id));
    plan.programs.push_back(std::move(stage.draft.program));
    plan.stages.push_back(summarise(pipeline, plan.programs.back(), devices[id], std::move(peak)));
  }
  return plan;
}

}  // namespace pipefit
