#pragma once

#include <string>
#include <vector>

#include "partition/plan.h"
#include "partition/report/advice.h"

namespace pipefit {

struct Report {
  std::string model;
  int64_t parameters = 0;
  Job job;
  Plan plan;
  std::vector<Advice> advice;
};

// For people: a table of the devices, and if the plan does not fit, why not and what would.
std::string report_text(const Report& report);

// For programs: one line.
std::string report_json(const Report& report);

}  // namespace pipefit
