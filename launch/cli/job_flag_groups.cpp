#include "launch/cli/job_flag_groups.h"

#include <limits>

#include "launch/cli/flags.h"
#include "partition/device_list.h"

namespace pipefit {
namespace {

constexpr const char* kSavedGroup = "Saved plans";

Seconds parse_timeout(const std::string& text) {
  const Seconds seconds = parse_number<double>(text).value_or(0);
  if (!(seconds >= 1 && seconds <= 1e7)) reject("give 1 to 10,000,000 seconds, not '{}'.", text);
  return seconds;
}

}  // namespace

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

void add_weights_flag(CLI::App& app, JobOptions& options) {
  Flags(app, kJobGroup)
      .text("--weights", "PATH", options.weights,
            "A safetensors file or its folder (the model folder's own)");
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
  flags.amount("--weight-decay", options.weight_decay, "On every weight (0.01 for adamw, else 0)");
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

void add_timeout_flag(CLI::App& app, JobOptions& options) {
  Flags(app, "Devices")
      .parsed("--timeout", "SECONDS", options.timeout, parse_timeout,
              "Under mpirun, end the job if a rank sends no heartbeat for this long (60)");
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

}  // namespace pipefit
