#pragma once

// The page of --report. Every process calls these, and the first does the work. They do nothing
// without that flag, and throw AgreedError.

#include "launch/job/options.h"
#include "partition/report/report.h"
#include "runtime/transport/world.h"

namespace pipefit {

// For before the planning: that the page can be written, and would replace no file of the job.
void check_report_path(const JobOptions& options, World& processes);

void write_report(const JobOptions& options, const Report& report, World& processes);

}  // namespace pipefit
