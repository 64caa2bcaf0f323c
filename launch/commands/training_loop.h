#pragma once

#include "launch/job/job_facts.h"
#include "launch/job/request.h"
#include "runtime/data/dataset.h"
#include "runtime/data/order.h"

namespace pipefit {

// What all ranks of a process share.
struct Run {
  const RunOptions& options;
  const Request& request;
  std::unique_ptr<Dataset> data;
  std::unique_ptr<Dataset> evaluation_data;  // Or null.
  Order order;
  int64_t steps = 0;
  JobFacts facts;  // For checkpoints.
};

// One rank's part of `pipefit train`, from the plan to the saved model.
void train_rank(const Run& run, World& world);

}  // namespace pipefit
