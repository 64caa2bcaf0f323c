#include "partition/lower/lower.h"

#include <algorithm>

#include "partition/lower/evaluation.h"
#include "partition/lower/passes.h"
#include "partition/lower/simplify.h"
#include "partition/lower/summary.h"

namespace pipefit {
namespace {

struct Compiled {
  std::vector<LoweredStage> stages;
  Timing timing;
  std::vector<Occupation> occupations;
};

// Works out what crosses between the stages and in which order, and places every buffer.
template <class LowerStage>
Compiled compile(Pipeline& pipeline, std::span<const StageDevice> devices,
                 const LowerStage& lower_one) {
  pipeline.routes = find_routes(pipeline.problem, pipeline.partition, pipeline.passes);
  size_rings(pipeline.schedule, pipeline.routes.channels);
  Compiled compiled;
  for (StageId id = 0; id < std::ssize(devices); ++id)
    simplify(compiled.stages.emplace_back(lower_one(id)).draft);
  compiled.timing = predict_timing(pipeline, compiled.stages, devices);
  for (StageId id = 0; id < std::ssize(devices); ++id) {
    LoweredStage& stage = compiled.stages[id];
    complete_step(stage, compiled.timing.order, !pipeline.problem.training.outputs.empty());
    compiled.occupations.push_back(place_buffers(stage, pipeline.schedule));
  }
  return compiled;
}

std::vector<Program> programs_of(std::vector<LoweredStage>& stages) {
  std::vector<Program> programs;
  programs.reserve(stages.size());
  for (LoweredStage& stage : stages) programs.push_back(std::move(stage.draft.program));
  return programs;
}

std::vector<Program> holders_of_weights(const Pipeline& pipeline) {
  std::vector<LoweredStage> stages;
  for (StageId id = 0; id < pipeline.partition.stage_count(); ++id)
    place_buffers(stages.emplace_back(lower_stage(pipeline, id)), pipeline.schedule);
  return programs_of(stages);
}

void share_memory(Program& a, Program& b) {
  a.arena_bytes = b.arena_bytes = std::max(a.arena_bytes, b.arena_bytes);
  a.pinned_bytes = b.pinned_bytes = std::max(a.pinned_bytes, b.pinned_bytes);
  a.event_count = b.event_count = std::max(a.event_count, b.event_count);
}

}  // namespace

Plan lower(const Problem& problem, const Partition& partition, std::span<const Bytes> spare) {
  const int stages = partition.stage_count();
  const bool trains = problem.training.trains();
  std::vector<Passes> passes = training_passes(problem, partition);
  Pipeline training{problem, partition, schedule_of(problem, partition, passes)};
  Pipeline evaluation{problem, partition,
                      forward_only(partition.schedule, stages, partition.micro_batches)};
  training.passes = std::move(passes);
  evaluation.passes = evaluation_passes(problem, partition);
  training.buckets = evaluation.buckets = make_buckets(problem, partition);
  const Pipeline& main = trains ? training : evaluation;

  Plan plan{problem.cluster, partition, main.schedule.name};
  plan.mixing = problem.training.mixing;
  plan.cuts = problem.chain.cuts;
  const std::vector<StageDevice> devices = stage_devices(problem.cluster, partition.seating());

  Compiled step;
  if (trains)
    step = compile(training, devices, [&](StageId id) {
      return lower_stage(training, id, spare.empty() ? 0 : spare[id]);
    });
  plan.programs = trains ? programs_of(step.stages) : holders_of_weights(evaluation);
  if (!problem.training.tallies.empty()) {
    Compiled second = compile(evaluation, devices, [&](StageId id) {
      return lower_evaluation(evaluation, plan.programs[id]);
    });
    plan.evaluations = programs_of(second.stages);
    for (StageId id = 0; id < stages; ++id) {
      share_memory(plan.programs[id], plan.evaluations[id]);
      if (!trains || second.occupations[id].peak <= step.occupations[id].peak) continue;
      step.occupations[id].peak = second.occupations[id].peak;
      step.occupations[id].activations = second.occupations[id].activations;
    }
    if (!trains) step = std::move(second);
  }

  for (StageId id = 0; id < stages; ++id) {
    plan.stages.push_back(summarise_stage(main, plan.programs[id], devices[id],
                                          std::move(step.occupations[id]), step.timing.stages[id]));
  }
  plan.prediction = step.timing.prediction;
  plan.timeline = std::move(step.timing.timeline);
  plan.hosts = summarise_hosts(plan);
  return plan;
}

}  // namespace pipefit
