#include <algorithm>
#include <cmath>
#include <filesystem>

#include "ir/text.h"
#include "launch/commands.h"
#include "launch/output.h"
#include "launch/progress.h"
#include "launch/rank_run.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

// What all ranks of a process share.
struct Run {
  const RunOptions& options;
  const Request& request;
  std::unique_ptr<Dataset> data;
  Order order;
  int64_t steps = 0;

  std::string weights_path() const { return fs::path(options.out) / "model.safetensors"; }
};

// Whether `path` is `other`, or lies in it.
bool is_within(const fs::path& path, const fs::path& other) {
  const auto resolved = [](const fs::path& name) {
    std::error_code unreadable;
    return fs::weakly_canonical(fs::absolute(name, unreadable), unreadable);
  };
  const fs::path inner = resolved(path), outer = resolved(other);
  return !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

void check_log(const Run& run) {
  const RunOptions& options = run.options;
  if (options.log.empty()) return;
  if (options.data != "synthetic" && is_within(options.log, options.data)) {
    reject("--log {} would write into the data, '{}'. Put it elsewhere.", options.log,
           options.data);
  }
  if (!options.out.empty() && is_within(options.log, run.weights_path())) {
    reject("--log {} is where --out puts the weights. Put it elsewhere.", options.log);
  }
}

Run open_run(const RunOptions& options, const Request& request) {
  const Job& job = request.job();
  Run run{options, request, open_training_data(options.data, options.data_options, request.model, job)};
  check_log(run);
  if (options.data == "synthetic" && !options.steps)
    reject("synthetic data has no end, so give --steps.");
  run.order = {run.data->size(), job.batch, job.seed, options.shuffle};
  run.steps = options.steps
                  ? *options.steps
                  : checked_multiply(options.epochs.value_or(1), run.order.steps_per_epoch());
  return run;
}

// What decides the steps and is not in the plan.
std::string account_of(const Run& run) {
  const Job& job = run.request.job();
  const LearningRate& rate = job.learning_rate;
  return fmt::format("{} {} {} {} {} {} {} {} {}", job.batch, job.seed, rate.peak,
                     rate.warmup_steps, static_cast<int>(rate.decay), run.steps, run.order.shuffle,
                     run.data->summary(), run.options.out.empty());
}

WeightsLayout weights_layout(const Model& model) {
  std::vector<SavedTensor> tensors;
  tensors.reserve(model.weights.size());
  for (const Weight& weight : model.weights) {
    const Value& value = model.graph.value(weight.value);
    tensors.push_back({value.name, value.type, weight.aliases});
  }
  return lay_out_weights(std::move(tensors));
}

struct Outcome {
  double loss = 0;
  std::string failure;  // One that all ranks in use met at the same step.
};

Outcome take_steps(const Run& run, RankRun& rank, std::optional<LogFile>& log, bool reports) {
  Progress progress(run.steps, reports ? terminal_columns() : 0);
  double loss = 0;
  for (int64_t number = 1; number <= run.steps; ++number) {
    const double rate = run.request.job().learning_rate.at(number, run.steps);
    const RankRun::Step step = rank.step(number, rate);
    loss = step.result.loss;
    const double norm = step.result.gradient_norm;
    if (!std::isfinite(loss) || !std::isfinite(norm)) {
      return {loss,
              fmt::format(
                  "training diverged: step {} has loss {} and gradient norm {}. Try a lower --lr, "
                  "--warmup or --clip.",
                  number, loss, norm)};
    }
    if (log) {
      log->write(fmt::format(
          "{{\"step\": {}, \"loss\": {}, \"grad_norm\": {}, \"lr\": {}, \"seconds\": {:.6f}}}\n",
          number, loss, norm, rate, step.seconds));
    }
    if (reports) print_note(progress.after_step(loss, step.examples, step.seconds));
  }
  return {loss};
}

void train_rank(const Run& run, World& world) {
  RankRun rank(run.request, *run.data, run.order, world);
  const bool reports = world.rank() == rank.reporter();
  const bool saves = !run.options.out.empty();
  const WeightsLayout layout = weights_layout(run.request.model);

  // A path that cannot be written is found before the first step.
  std::optional<PendingWeights> pending;
  std::optional<WeightsWriter> writer;
  std::optional<LogFile> log;
  together(world, [&] {
    if (reports && saves) pending.emplace(run.weights_path(), layout);
    if (reports && !run.options.log.empty()) log.emplace(run.options.log);
  });
  together(world, [&] {
    if (saves) writer.emplace(run.weights_path(), layout);
    if (reports)
      print_note(fmt::format("{}\nData: {}\n", report_text(rank.report()), run.data->summary()));
  });

  rank.start();
  const Outcome outcome = rank.trainer() ? take_steps(run, rank, log, reports) : Outcome{};
  together(world, [&] {
    if (!outcome.failure.empty()) throw Error(outcome.failure);
    if (!saves || !rank.trainer()) return;
    rank.trainer()->save(*writer);
    writer->finish();
  });
  together(world, [&] {
    if (!reports) return;
    if (saves) pending->publish();
    print_result(
        fmt::format("Trained for {}{}.{}\n", counted(run.steps, "step"),
                    run.steps > 0 ? fmt::format(", to a loss of {:.4f}", outcome.loss) : "",
                    saves ? " The weights are in " + run.weights_path() : ""));
  });
}

}  // namespace

ExitStatus train_command(const JobOptions& options, const RunOptions& run_options,
                         World& processes) {
  const Request request = read_request(options, Intent::kRun, processes);
  std::optional<Run> run;
  together(processes, [&] { run.emplace(open_run(run_options, request)); });
  require_same(processes, "its job or data", account_of(*run));
  run_ranks(processes, request.ranks, [&](World& world) { train_rank(*run, world); });
  return kDone;
}

}  // namespace pipefit
