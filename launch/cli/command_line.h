#pragma once

#include <string>

#include "launch/commands/commands.h"

namespace pipefit {

struct CommandLine {
  enum class Command { kHelp, kVersion, kPlan, kTrain, kEval, kBench, kSimulate, kDoctor };

  Command command = Command::kHelp;
  std::string name = "--help";
  std::string help;
  JobOptions job;
  RunOptions run;
  StudyQuestion study;
  Format format = Format::kText;
};

// Throws InputError.
CommandLine parse_command_line(int argc, const char* const* argv);

}  // namespace pipefit
