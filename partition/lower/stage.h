#pragma once

#include <span>

#include "partition/lower/buckets.h"
#include "partition/lower/emitter.h"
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

// Ends a chunk's forward pass with the copies of those outputs that it makes, to their ports.
void report_outputs(const Pipeline& pipeline, std::span<const ValueId> outputs, int chunk,
                    Emitter& emitter, Draft& draft, Body& body);

// For a graph that trains nothing, the program only holds the weights.
LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes spare = 0);

// Appends the stage's share of the one order of all tasks and transfers, then its closing tasks.
// In a step that `pauses`, all that is forward comes first, which the schedule must allow.
void complete_step(LoweredStage& stage, std::vector<Span> order, bool pauses);

}  // namespace pipefit
