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
  std::vector<Passes> passes;  // For each stage.
  std::vector<Span> order;     // The one order of all tasks and transfers.
};

struct LoweredStage {
  Draft draft;
  // Bodies are listed in the order in which a micro-batch meets them. A temporary that is live when
  // this one starts needs a copy for each micro-batch in flight. An evaluation has none.
  BodyId backward = kNone;
};

// A stage's sizes and its workspace.
Draft empty_draft(const Pipeline& pipeline, StageId stage, Bytes workspace);

// For a graph that trains nothing, the program only holds the weights.
LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes workspace);

}  // namespace pipefit
