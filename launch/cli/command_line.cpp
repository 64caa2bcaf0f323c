#include "launch/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "ir/text.h"
#include "launch/cli/data_flags.h"
#include "launch/cli/distillation_flags.h"
#include "launch/cli/flags.h"
#include "launch/cli/job_flag_groups.h"

namespace pipefit {
namespace {

void add_run_flags(CLI::App& app, RunOptions& run) {
  const Flags flags(app, "Run");
  flags.text("--data", "PATH", run.data, kDataHelp)->required();
  flags.integer("--steps", run.steps, {0, kMostSteps}, "How many steps to take")
      ->excludes(flags.integer("--epochs", run.epochs, {0, kMostSteps},
                               "How often to go through the data (1)"));
  flags.text("--eval-data", "PATH", run.eval_data, "Evaluate on this after the last step");
  flags.integer("--eval-every", run.eval_every, {1, kMostSteps}, "And also after every N steps");
  flags.text("--log", "FILE", run.log, "Write a line of JSON for each step and evaluation");
}

void add_trace_flags(CLI::App& app, RunOptions& run) {
  const Flags flags(app, "Run");
  flags.text("--trace", "FILE.json", run.trace, "Write a trace of all ranks, which Perfetto opens");
  flags.integer("--trace-steps", run.traced_steps, {1, 1000}, "How many steps it covers (3)");
}

CLI::App& add_command(CLI::App& app, CommandLine& line, CommandLine::Command command,
                      const char* name, const char* description, const std::string& example) {
  CLI::App& sub = *app.add_subcommand(name, description);
  sub.footer("Example: " + example);
  sub.callback([&line, command] { line.command = command; });
  sub.add_option("MODEL", line.job.model,
                 "A model folder, or a built-in with optional settings: gpt:layers=24,width=512")
      ->required()
      ->type_name("");
  add_job_flags(sub, line.job);
  if (command != CommandLine::Command::kPlan) add_weights_flag(sub, line.job);
  if (command != CommandLine::Command::kEval) {
    add_training_flags(sub, line.job);
    sub.add_flag_callback(
           "--no-shuffle", [&line] { line.run.shuffle = false; }, "Take the examples in order")
        ->group(kJobGroup);
  }
  add_device_flags(sub, line.job);
  add_timeout_flag(sub, line.job);
  if (command != CommandLine::Command::kEval) {
    add_calibration_flags(sub, line.job);
    add_plan_flag(sub, line.job);
  }
  if (command == CommandLine::Command::kPlan) add_save_flag(sub, line.job);
  return sub;
}

void add_json_flag(CLI::App& app, CommandLine& line) {
  app.add_flag_callback("--json", [&line] { line.format = Format::kJson; }, "Print JSON");
}

std::array<Seconds, 4> parse_times(const std::string& text) {
  std::array<Seconds, 4> times{};
  const std::vector<std::string> words = split_text(text, ',');
  for (size_t i = 0; i < times.size(); ++i) {
    times[i] = words.size() == times.size() ? parse_number<double>(words[i]).value_or(-1) : -1;
    if (times[i] >= 0 && times[i] <= 1e15) continue;
    reject("give four numbers of at least 0, such as 10,10,8,0.5, not '{}'.", text);
  }
  if (times[0] + times[1] + times[2] < 1e-15) reject("the tasks must take some time.");
  return times;
}

void add_simulate_command(CLI::App& app, CommandLine& line) {
  CLI::App& simulate = *app.add_subcommand("simulate", "Show a schedule and its idle time");
  simulate.footer(
      "Example: pipefit simulate --schedule zb-v --stages 4 --micro-batches 8 --times 1,1,1,0");
  StudyQuestion& study = line.study;
  simulate.callback([&line] { line.command = CommandLine::Command::kSimulate; });
  const Flags flags(simulate, "Pipeline");
  flags.choice("--schedule", study.kind, schedule_choices<ScheduleKind>(),
               "The order of the tasks (1f1b)");
  flags.integer("--stages", study.stages, {1, 1024}, "The length of the pipeline")->required();
  flags.integer("--micro-batches", study.micro_batches, {1, kMostMicroBatches}, "In a step")
      ->required();
  flags.parsed("--times", "F,B,W,C", study.times, parse_times,
               "Of a stage's forward pass, input gradients and weight gradients, and of a "
               "transfer, in any one unit (1,1,1,0)");
  flags.integer("--activation-limit", study.activation_limit, {1, kMostCount},
                "Micro-batches that a stage may hold (for zb-auto, the number of stages)");
  add_json_flag(simulate, line);
}

void add_commands(CLI::App& app, CommandLine& line) {
  using Command = CommandLine::Command;
  CLI::App& plan = add_command(
      app, line, Command::kPlan, "plan", "Show how a model fits the devices, or why it does not",
      "pipefit plan gpt:layers=24,width=1024,heads=16 --devices 8xK80 --batch 32");
  add_distillation_flags(plan, line.job);
  add_json_flag(plan, line);
  add_report_flag(plan, line.job);

  CLI::App& train = add_command(
      app, line, Command::kTrain, "train", "Train a model, alone or under mpirun",
      "mpirun -np 4 pipefit train gpt --devices 4xcpu:64MiB --data book.txt --out trained");
  add_run_flags(train, line.run);
  add_trace_flags(train, line.run);
  add_saving_flags(train, line.run.saving);
  add_data_flags(train, line.run.data_options);

  CLI::App& distill = add_command(
      app, line, Command::kTrain, "distill", "Learn a few images that train a classifier well",
      "pipefit distill lenet --data fashion-mnist --inner-steps 10 --inner-epochs 3 "
      "--images-per-class 1 --steps 1000 --out trained");
  add_distillation_flags(distill, line.job);
  distill.get_option("--inner-steps")->required();
  add_run_flags(distill, line.run);
  add_trace_flags(distill, line.run);
  add_saving_flags(distill, line.run.saving);
  add_data_flags(distill, line.run.data_options);

  CLI::App& eval =
      add_command(app, line, Command::kEval, "eval", "Measure a model's loss and accuracy on data",
                  "pipefit eval gpt --weights trained --data held-out.txt");
  Flags(eval, "Run").text("--data", "PATH", line.run.data, kDataHelp)->required();
  add_data_flags(eval, line.run.data_options);
  add_json_flag(eval, line);

  CLI::App& bench =
      add_command(app, line, Command::kBench, "bench", "Measure training speed on synthetic data",
                  "pipefit bench gpt --devices 2xcpu --stages 2");
  Flags(bench, "Run")
      .integer("--steps", line.run.steps, {1, kMostCount},
               "Timed steps, after two to warm up (10)");
  add_trace_flags(bench, line.run);
  add_json_flag(bench, line);

  add_simulate_command(app, line);

  CLI::App& doctor = *app.add_subcommand("doctor", "Check this build on this machine's devices");
  doctor.footer("Example: mpirun -np 8 pipefit doctor");
  doctor.callback([&line] { line.command = Command::kDoctor; });
  add_json_flag(doctor, line);
}

// CLI11 would break the example's line, which could then not be pasted.
std::string help_of(CLI::App& app) {
  CLI::App& asked = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  const std::string example = asked.get_footer();
  asked.footer("");
  return app.help() + "\n" + example + "\n";
}

// A mistyped word is the likely cause of whatever else is wrong, so it is reported first.
void reject_leftovers(const CLI::App& app) {
  const std::vector<std::string> leftovers = app.remaining(true);
  if (leftovers.empty()) return;
  const std::string word = split_text(leftovers.front(), '=').front();
  if (app.get_subcommands().empty()) {
    if (word.starts_with("-"))
      reject("there is no flag {}. {}", word, suggestion(word, flags_of(app)));
    std::vector<std::string> known;
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    reject("unknown command '{}'. {}", word, suggestion(word, known));
  }
  const CLI::App& command = *app.get_subcommands().front();
  if (!word.starts_with("-")) {
    reject("unexpected word '{}'. See `pipefit {} --help`.", leftovers.front(), command.get_name());
  }
  reject("`pipefit {}` has no flag {}. {}", command.get_name(), word,
         suggestion(word, flags_of(command)));
}

}  // namespace

CommandLine parse_command_line(int argc, const char* const* argv) {
  CommandLine line;
  CLI::App app("Trains models that are too big for one device.", "pipefit");
  app.option_defaults()->take_last();
  app.allow_extras()->require_subcommand(0, 1);
  app.set_version_flag("--version", PIPEFIT_VERSION,
                       "Show the version, the back ends and their libraries");
  app.footer("Example: pipefit plan gpt:layers=24,width=1024 --devices 8xK80 --batch 32");
  add_commands(app, line);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion&) {
    return {.command = CommandLine::Command::kVersion, .name = "--version"};
  } catch (const CLI::CallForHelp&) {
    return {.help = help_of(app)};
  } catch (const CLI::ParseError& error) {
    reject_leftovers(app);
    const auto commands = app.get_subcommands();
    reject("{}. See `pipefit {}--help`.", error.what(),
           commands.empty() ? "" : commands[0]->get_name() + " ");
  }
  reject_leftovers(app);
  if (app.get_subcommands().empty())
    reject(
        "give a command: plan, train, distill, eval, bench, simulate or doctor. See `pipefit "
        "--help`.");
  complete_distillation(*app.get_subcommands().front(), line.job);
  line.name = app.get_subcommands().front()->get_name();
  return line;
}

}  // namespace pipefit
