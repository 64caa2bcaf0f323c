#pragma once

#include <string>

#include "launch/commands.h"

namespace pipefit {

struct CommandLine {
  enum class Command { kShowText, kPlan, kTrain, kEval, kBench, kSimulate, kDoctor };

  Command command = Command::kShowText;
  std::string name = "--help";
  std::string text;  // The help or the version.
  JobOptions job;
  RunOptions run;
  StudyQuestion study;
  Format format = Format::kText;
};

// Throws InputError.
CommandLine parse_command_line(int argc, const char* const* argv);

// Only the flags of the job, the devices and the overrides, such as {"--batch", "32", "--dim",
// "source=16..512"}; and those of checkpoints, if there is a place for them. Throws InputError.
JobOptions parse_job_flags(const std::vector<std::string>& words, SavingOptions* saving = nullptr);

// A message with its flags spelled as Python's keywords: --norm-group becomes `norm_group`.
std::string with_keywords(std::string_view message);

}  // namespace pipefit
