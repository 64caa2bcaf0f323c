#pragma once

#include <string>
#include <vector>

#include "ir/program.h"
#include "partition/overrides.h"
#include "partition/partition.h"

namespace pipefit {

struct NamedBytes {
  std::string name;
  Bytes bytes = 0;
};

// The facts about a stage that people ask for.
struct StageSummary {
  std::string first_layer, last_layer;
  Bytes usable = 0;  // The largest arena that all its devices can hold.

  // The arena, by purpose. Activations include inputs, transfer buffers and gaps.
  Bytes weights = 0, gradients = 0, optimizer = 0, activations = 0, workspace = 0;
  Bytes live_peak = 0;              // The most that is live at once: the floor under any packing.
  std::vector<NamedBytes> largest;  // The largest tensors at that moment, largest first.
};

struct Prediction {
  Seconds step_seconds = 0;
  double bubble = 0;  // The share of a step for which the devices in use are idle.
  double flops = 0;   // Of the matrix products of a step.
  double flops_without_recompute = 0;
};

struct Plan {
  Cluster cluster;
  Partition partition;
  std::string schedule;
  // For each stage. In a plan that only evaluates, they hold the weights and have an empty step.
  std::vector<Program> programs;
  std::vector<StageSummary> stages;
  Prediction prediction;
  // For each stage, or none if the model cannot be evaluated. Each shares the memory of the stage's
  // program, whose sizes cover both.
  std::vector<Program> evaluations;
  std::string mixing;  // See Model.

  bool trains() const { return !programs.front().step.empty(); }

  // The bytes that the stage's smallest device has left. Negative if it does not fit.
  Bytes headroom(StageId stage) const { return stages[stage].usable - programs[stage].arena_bytes; }
  StageId tightest_stage() const;
  Bytes least_headroom() const { return headroom(tightest_stage()); }
  bool fits() const { return least_headroom() >= 0; }
  int devices_in_use() const { return partition.stage_count() * partition.replicas(); }
};

// The fastest plan that fits, verified. If none fits, the one that comes closest.
// Throws InputError for overrides that no plan can obey.
Plan make_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
               const Overrides& overrides = {});

// For asking how fast a job would be: that plan, not verified.
Plan unverified_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
                     const Overrides& overrides);

// For asking what would fit: the plan that needs least memory, not verified. If it fits, so does
// that of make_plan().
Plan draft_plan(const TrainingGraph& training, const Job& job, const Cluster& cluster,
                const Overrides& overrides);

}  // namespace pipefit
