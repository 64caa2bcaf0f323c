#pragma once

#include <span>

#include "partition/lower/buckets.h"
#include "partition/lower/routes.h"

namespace pipefit {

// What all stages of a plan are lowered from.
struct Pipeline {
  const Problem& problem;
  const Partition& partition;
  Schedule schedule;
  Routes routes;
  std::vector<Bucket> buckets;
  std::vector<Passes> passes;  // For each chunk.
};

using PassBodies = std::array<BodyId, kPassCount>;

// A stage whose step has only its opening tasks so far.
struct LoweredStage {
  Draft draft;
  // By chunk; kNone for a pass that the schedule lacks. The bodies of a chunk follow each other.
  std::map<int, PassBodies> passes;
  std::map<int, BodyId> transfers;  // By channel.
  std::vector<BodyId> closing;
};

// A stage's sizes and its workspace.
Draft empty_draft(const Pipeline& pipeline, StageId stage);

// For a graph that trains nothing, the program only holds the weights.
LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes spare = 0);

// Appends the stage's share of the one order of all tasks and transfers, then its closing tasks.
void complete_step(LoweredStage& stage, std::span<const Span> order);

}  // namespace pipefit
