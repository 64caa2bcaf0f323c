#include <csignal>

#include "launch/cli/command_line.h"
#include "launch/job/job_facts.h"
#include "launch/output.h"
#include "launch/versions.h"

namespace pipefit {
namespace {

// Beyond the time-out, for a launcher to start the slowest rank.
constexpr Seconds kLaunchSeconds = 60;

ExitStatus run_command(const CommandLine& line, World& processes) {
  require_same_facts(processes, {{"the command", line.name}});
  processes.set_timeout(line.job.timeout);
  switch (line.command) {
    case CommandLine::Command::kPlan:
      return plan_command(line.job, line.format, processes);
    case CommandLine::Command::kTrain:
      return train_command(line.job, line.run, processes);
    case CommandLine::Command::kEval:
      return eval_command(line.job, line.run, line.format, processes);
    case CommandLine::Command::kBench:
      return bench_command(line.job, line.run, line.format, processes);
    case CommandLine::Command::kSimulate:
      return simulate_command(line.study, line.format, processes);
    case CommandLine::Command::kDoctor:
      return doctor_command(line.format, processes);
    case CommandLine::Command::kVersion:
      if (processes.rank() == 0) print_result(versions_text(versions()));
      break;
    case CommandLine::Command::kHelp:
      if (processes.rank() == 0) print_result(line.help);
  }
  return kDone;
}

// An error that all ranks know of is printed by the first. Any other ends the ranks that may be
// waiting for this one.
ExitStatus report(const std::exception& error, World* processes) {
  const bool several = processes && processes->size() > 1;
  if (several && !dynamic_cast<const AgreedError*>(&error)) {
    end_job(*processes, error);
  } else if (!several || processes->rank() == 0) {
    print_note(status_of(error) == kDoesNotFit ? error.what()
                                               : fmt::format("error: {}\n", message_of(error)));
  }
  return status_of(error);
}

ExitStatus run(int argc, const char* const* argv) {
  CommandLine line;
  std::exception_ptr bad_line;  // Reported once, when the ranks have met.
  try {
    line = parse_command_line(argc, argv);
  } catch (const std::exception&) {
    bad_line = std::current_exception();
  }
  std::unique_ptr<World> processes;
  try {
    processes = launched_world(line.job.timeout + kLaunchSeconds);
    if (!processes) processes = std::move(thread_worlds(1).front());
    require_same_version(*processes);
    together(*processes, [&] {
      if (bad_line) std::rethrow_exception(bad_line);
    });
    return run_command(line, *processes);
  } catch (const std::exception& error) {
    return report(error, processes.get());
  }
}

}  // namespace
}  // namespace pipefit

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // A closed pipe must not end a run without a word.
  return pipefit::run(argc, argv);
}
