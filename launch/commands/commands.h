#pragma once

// The commands, after their flags have been read. Every process calls one. Results go to stdout,
// and progress to stderr.

#include "launch/job/options.h"
#include "launch/ranks.h"
#include "partition/schedule/study.h"

namespace pipefit {

enum class Format { kText, kJson };

ExitStatus plan_command(const JobOptions& options, Format format, World& processes);
ExitStatus train_command(const JobOptions& options, const RunOptions& run, World& processes);
ExitStatus eval_command(const JobOptions& options, const RunOptions& run, Format format,
                        World& processes);
ExitStatus simulate_command(const StudyQuestion& question, Format format, World& processes);
ExitStatus doctor_command(Format format, World& processes);
ExitStatus bench_command(const JobOptions& options, const RunOptions& run, Format format,
                         World& processes);

}  // namespace pipefit
