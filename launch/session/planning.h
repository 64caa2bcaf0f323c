#pragma once

#include <string>

#include "launch/job/request.h"

namespace pipefit {

// A plan as the command prints it, with rank 0's advice on every process.
struct PrintedPlan {
  bool fits = false;
  std::string text, json;
};

// Every process calls this together. It also writes the page, if the options ask for one.
PrintedPlan printed(const Report& report, const JobOptions& options, World& processes);

// Only with `auto` devices do the processes of a launcher call this together.
PrintedPlan plan_job(OpenedModel opened, const JobOptions& options);

}  // namespace pipefit
