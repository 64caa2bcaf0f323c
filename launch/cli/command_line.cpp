#include "launch/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <limits>

#include "ir/text.h"
#include "launch/cli/data_flags.h"
#include "launch/cli/distillation_flags.h"
#include "launch/cli/flags.h"
#include "partition/device_list.h"

namespace pipefit {
namespace {

constexpr int64_t kMostSteps = int64_t{1} << 36;
constexpr int kMostCount = 1 << 20;

constexpr const char* kJobGroup = "Job (decides the numbers)";
constexpr const char* kSavedGroup = "Saved plans";

// After those that are given.
template <class Target>
auto schedule_choices(std::vector<std::pair<std::string, Target>> choices = {}) {
  choices.reserve(choices.size() + kSchedules.size());
  for (const ScheduleTraits& traits : kSchedules) choices.emplace_back(traits.name, traits.kind);
  return choices;
}

void add_job_flags(CLI::App& app, JobOptions& options) {
  const Flags flags(app, kJobGroup);
  Job& job = options.job;
  flags.integer("--batch", job.batch, {1, kMostExamples},
                "Examples in a step, over all devices (16)");
  flags.repeated("--dim", "NAME=SIZES", options.dims,
                 "A dimension's sizes: source=128, source=16..512 or source=64,128");
  flags.integer("--norm-group", options.norm_group, {1, kMostExamples},
                "Examples that share the statistics of a batch norm (the whole batch)");
  flags.integer("--seed", job.seed, {0, std::numeric_limits<int64_t>::max()},
                "For initial weights, dropout and shuffling (0)");
  flags.choice("--precision", job.precision,
               {{"fp32", DType::kFloat32}, {"bf16", DType::kBFloat16}, {"fp16", DType::kFloat16}},
               "Of products and most activations. Weights stay fp32 (fp32)");
}

void add_training_flags(CLI::App& app, JobOptions& options) {
  const Flags flags(app, kJobGroup);
  Job& job = options.job;
  flags.choice("--optimizer", job.optimizer.kind,
               {{"sgd", Optimizer::Kind::kSgd},
                {"adam", Optimizer::Kind::kAdam},
                {"adamw", Optimizer::Kind::kAdamW},
                {"adafactor", Optimizer::Kind::kAdafactor}},
               "With PyTorch's formulas (adamw)");
  flags.amount("--lr", options.learning_rate, "The learning rate (0.01 for adafactor, else 0.001)");
  flags.amount("--momentum", job.optimizer.momentum, "For sgd (0)");
  flags.amount("--weight-decay", options.weight_decay, "(0.01 for adamw, else 0)");
  flags.amount("--clip", job.optimizer.clip,
               "The largest norm of the whole gradient (0: no clipping)");
  flags.integer("--warmup", job.learning_rate.warmup_steps, {0, kMostSteps},
                "Steps over which the learning rate rises (0)");
  using Decay = LearningRate::Decay;
  flags.choice(
      "--lr-schedule", job.learning_rate.decay,
      {{"constant", Decay::kConstant}, {"linear", Decay::kLinear}, {"cosine", Decay::kCosine}},
      "How it falls after the warm-up (constant)");
  flags.repeated("--freeze", "GLOB", options.frozen,
                 "Do not train the parameters or modules that match, such as 'model.encoder'");
  flags.repeated(
      "--param-group", "GLOB:SETTINGS", options.parameter_groups,
      "Their own rate or decay: 'backbone:lr=1e-5', or '@1d:weight-decay=0' for biases and norms");
}

void add_device_flags(CLI::App& app, JobOptions& options) {
  const Flags devices(app, "Devices");
  devices.text("--devices", "LIST", options.devices,
               "[COUNTx]KIND[:MEMORY],... such as 8xK80 or 4xcpu:64MiB, or a cluster file (auto)");
  devices.integer("--nodes", options.nodes, {1, kMostDevices},
                  "Machines that each have the whole list (1)");
  devices.parsed("--host-memory", "SIZE", options.host_memory, parse_size_or_zero,
                 "What a plan may keep on the host of each node, such as 512GiB (this machine's)");
  devices.integer("--threads", options.threads, {1, 1024},
                  "For each CPU device (its share of the cores)");

  const Flags flags(app, "Overrides (never change the numbers)");
  Overrides& overrides = options.overrides;
  flags.integer("--stages", overrides.stages, {1, kMostCount}, "The length of the pipeline");
  flags.integer("--replicas", overrides.replicas, {1, kMostCount},
                "Copies of the pipeline that share the batch");
  flags.integer("--micro-batches", overrides.micro_batches, {1, kMostMicroBatches},
                "For each replica");
  flags.choice("--schedule", overrides.schedule,
               schedule_choices<std::optional<ScheduleKind>>({{"auto", {}}}),
               "The order of the pipeline's tasks (auto)");
  flags.choice("--recompute", overrides.recompute,
               {{"auto", Recompute::kAuto}, {"none", Recompute::kNever}, {"all", Recompute::kAll}},
               "Compute activations again rather than keep them (auto)");
  flags.choice("--offload", overrides.offload,
               {{"auto", Offload::kAuto}, {"none", Offload::kNever}},
               "Whether the plan may keep weights and optimizer state on the host (auto)");
}

void add_plan_flag(CLI::App& app, JobOptions& options) {
  Flags(app, kSavedGroup)
      .text("--plan", "FILE", options.plan,
            "Follow a saved plan, on its devices unless --devices is given");
}

void add_save_flag(CLI::App& app, JobOptions& options) {
  Flags(app, kSavedGroup)
      .text("--save", "FILE", options.save, "Save the plan for --plan, if it fits");
}

void add_report_flag(CLI::App& app, JobOptions& options) {
  Flags(app, "Output")
      .text("--report", "FILE.html", options.report, "Also write the plan as a web page");
}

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

void add_saving_flags(CLI::App& app, SavingOptions& saving) {
  constexpr const char* kGroup = "Checkpoints";
  const Flags flags(app, kGroup);
  flags.text("--out", "DIR", saving.out,
             "Keep checkpoints there, and end with DIR/model.safetensors");
  flags.integer("--save-every", saving.every, {1, kMostSteps},
                "Save after every N steps, besides the last one and at a signal");
  flags.integer("--keep", saving.keep, {1, kMostCount}, "How many checkpoints to keep (2)");
  app.add_flag("--resume", saving.resume, "Go on from DIR's newest checkpoint, on any devices")
      ->group(kGroup);
  app.add_flag("--overwrite", saving.overwrite, "Replace the run that DIR holds")->group(kGroup);
}

Seconds parse_timeout(const std::string& text) {
  const Seconds seconds = parse_number<double>(text).value_or(0);
  if (!(seconds >= 1 && seconds <= 1e7)) reject("give 1 to 10,000,000 seconds, not '{}'.", text);
  return seconds;
}

void add_timeout_flag(CLI::App& app, JobOptions& options) {
  Flags(app, "Devices")
      .parsed("--timeout", "SECONDS", options.timeout, parse_timeout,
              "Under mpirun, end the job if a rank sends no heartbeat for this long (60)");
}

void add_trace_flags(CLI::App& app, RunOptions& run) {
  const Flags flags(app, "Run");
  flags.text("--trace", "FILE.json", run.trace, "Write a trace of all ranks, which Perfetto opens");
  flags.integer("--trace-steps", run.traced_steps, {1, 1000}, "How many steps it covers (3)");
}

void add_calibration_flags(CLI::App& app, JobOptions& options) {
  const auto add = [&](const char* name, Calibrate wish, const char* help) {
    const auto choose = [&options, wish] { options.calibrate = std::max(options.calibrate, wish); };
    app.add_flag_callback(name, choose, help)->group("Devices");
  };
  add("--calibrate", Calibrate::kCached,
      "Plan with costs measured on these devices, and cache them");
  add("--recalibrate", Calibrate::kAnew, "The same, without reading the cache");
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
  if (command != CommandLine::Command::kPlan) {
    Flags(sub, kJobGroup)
        .text("--weights", "PATH", line.job.weights,
              "A safetensors file or its folder (the model folder's own)");
  }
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

  CLI::App& train =
      add_command(app, line, Command::kTrain, "train", "Train a model, alone or under mpirun",
                  "mpirun -np 4 pipefit train gpt --devices 4xcpu:64MiB --data book.txt --out run");
  add_run_flags(train, line.run);
  add_trace_flags(train, line.run);
  add_saving_flags(train, line.run.saving);
  add_data_flags(train, line.run.data_options);

  CLI::App& distill = add_command(
      app, line, Command::kTrain, "distill", "Learn a few images that train a classifier well",
      "pipefit distill lenet --data fashion-mnist --inner-steps 10 --inner-epochs 3 "
      "--images-per-class 1 --steps 1000 --out run");
  add_distillation_flags(distill, line.job);
  distill.get_option("--inner-steps")->required();
  add_run_flags(distill, line.run);
  add_trace_flags(distill, line.run);
  add_saving_flags(distill, line.run.saving);
  add_data_flags(distill, line.run.data_options);

  CLI::App& eval =
      add_command(app, line, Command::kEval, "eval", "Measure a model's loss and accuracy on data",
                  "pipefit eval gpt --weights run --data held-out.txt");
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

std::vector<std::string> flags_of(const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

// A mistyped word is the likely cause of whatever else is wrong, so it is reported first.
void reject_leftovers(const CLI::App& app) {
  const std::vector<std::string> leftovers = app.remaining(true);
  if (leftovers.empty()) return;
  const std::string word = split_text(leftovers.front(), '=').front();
  if (app.get_subcommands().empty()) {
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
  app.set_version_flag("--version", "pipefit " PIPEFIT_VERSION);
  add_commands(app, line);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return {.text = std::string(version.what()) + "\n"};
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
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

JobOptions parse_job_flags(const std::vector<std::string>& words, SavingOptions* saving) {
  JobOptions options;
  CLI::App app;
  app.option_defaults()->take_last();
  app.allow_extras()->set_help_flag();
  add_job_flags(app, options);
  add_training_flags(app, options);
  add_distillation_flags(app, options);
  add_device_flags(app, options);
  add_calibration_flags(app, options);
  add_plan_flag(app, options);
  add_save_flag(app, options);
  add_report_flag(app, options);
  add_timeout_flag(app, options);
  if (saving) add_saving_flags(app, *saving);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    reject("{}.", error.what());
  }
  if (const std::vector<std::string> leftovers = app.remaining(); !leftovers.empty()) {
    const std::string word = split_text(leftovers.front(), '=').front();
    reject("there is no setting {}. {}", word, suggestion(word, flags_of(app)));
  }
  complete_distillation(app, options);
  return options;
}

std::string with_keywords(std::string_view message) {
  std::string result;
  for (size_t at = 0; at < message.size();) {
    const bool starts_word = at == 0 || message[at - 1] == ' ' || message[at - 1] == '(';
    if (!starts_word || !message.substr(at).starts_with("--") || at + 2 == message.size() ||
        !std::islower(static_cast<unsigned char>(message[at + 2]))) {
      result += message[at++];
      continue;
    }
    const size_t end =
        std::min(message.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", at), message.size());
    std::string keyword(message.substr(at + 2, end - at - 2));
    std::ranges::replace(keyword, '-', '_');
    result +=
        fmt::format("`{}`", keyword == "dim" || keyword == "param_group" ? keyword + "s" : keyword);
    at = end;
  }
  return result;
}

}  // namespace pipefit
