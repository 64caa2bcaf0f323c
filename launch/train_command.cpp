#include "ir/text.h"
#include "launch/commands.h"
#include "launch/output.h"
#include "launch/progress.h"
#include "launch/rank_run.h"
#include "launch/run_paths.h"
#include "launch/text_file.h"

namespace pipefit {
namespace {

// What all ranks of a process share.
struct Run {
  const RunOptions& options;
  const Request& request;
  std::unique_ptr<Dataset> data;
  std::unique_ptr<Dataset> evaluation_data;  // Or null.
  Order order;
  int64_t steps = 0;
};

std::unique_ptr<Dataset> open_eval_data(const Run& run) {
  const RunOptions& options = run.options;
  const Model& model = run.request.model;
  if (options.eval_data.empty()) {
    if (options.eval_every) reject("--eval-every needs --eval-data.");
    return nullptr;
  }
  if (model.evaluation.loss.empty())
    reject("--eval-data: {} has no evaluation graph, so it can only be trained.", model.name);
  try {
    return open_evaluation_data(options.eval_data, options.data_options, model, run.request.job(),
                                {run.data->class_names(), options.data == "synthetic"});
  } catch (const InputError& error) {
    reject("--eval-data: {}", error.what());
  }
}

Run open_run(const RunOptions& options, const Request& request) {
  const Job& job = request.job();
  Run run{options, request,
          open_training_data(options.data, options.data_options, request.model, job,
                             {request.weights.source->class_names()})};
  run.evaluation_data = open_eval_data(run);
  check_run_paths(options, request);
  if (options.data == "synthetic" && !options.steps)
    reject("synthetic data has no end, so give --steps.");
  run.order = {run.data->size(), job.batch, job.seed, options.shuffle};
  run.steps = options.steps
                  ? *options.steps
                  : checked_multiply(options.epochs.value_or(1), run.order.steps_per_epoch());
  const int64_t left_over = run.order.size % job.batch;
  if (left_over > 0 && run.steps >= run.order.steps_per_epoch())
    request.sizes->check({}, left_over, "the last batch of each epoch");
  return run;
}

// What decides the steps and is not in the plan.
std::string account_of(const Run& run) {
  const Job& job = run.request.job();
  const LearningRate& rate = job.learning_rate;
  return fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {} {} {}", job.batch, job.seed, rate.peak, rate.warmup_steps,
      static_cast<int>(rate.decay), run.steps, run.order.shuffle, run.data->summary(),
      run.options.out.empty(), run.evaluation_data ? run.evaluation_data->summary() : "",
      run.options.eval_every.value_or(0), run.options.trace.empty(), run.options.traced_steps);
}

void require_finite(int64_t number, const StepResult& step) {
  if (step.is_finite()) return;
  throw AgreedError(
      fmt::format(
          "training diverged: step {} has loss {} and gradient norm {}. Try a lower --lr, "
          "--warmup or --clip.{}",
          number, step.loss, step.gradient_norm,
          step.loss_scale ? " Numbers above 65504 overflow in fp16, but not in bf16 or fp32." : ""),
      kRunFailed);
}

EvaluationResult evaluate_after(int64_t step, RankRun& rank, std::optional<LogFile>& log) {
  const EvaluationResult result = rank.evaluate();
  if (log)
    log->write(fmt::format("{{\"step\": {}, \"eval\": {}}}\n", step, evaluation_json(result)));
  return result;
}

// Returns the last loss.
double take_steps(const Run& run, RankRun& rank, std::optional<LogFile>& log, bool reports) {
  Progress progress(run.steps, reports ? terminal_columns() : 0);
  const std::optional<int64_t> every = run.options.eval_every;
  double loss = 0;
  const auto take = [&](int64_t number) {
    const double rate = run.request.job().learning_rate.at(number, run.steps);
    const RankRun::Step step = rank.step(number, rate);
    require_finite(number, step.result);
    loss = step.result.loss;
    if (log) {
      const std::optional<double>& scale = step.result.loss_scale;
      log->write(fmt::format(
          "{{\"step\": {}, \"loss\": {}, \"grad_norm\": {}, \"lr\": {}, \"seconds\": {:.6f}{}}}\n",
          number, loss, step.result.gradient_norm, rate, step.seconds,
          scale ? fmt::format(", \"loss_scale\": {}", *scale) : ""));
    }
    if (reports) print_note(progress.after_step(loss, step.examples, step.seconds));

    if (!every || number % *every != 0 || number == run.steps) return;
    const std::string result = evaluation_text(evaluate_after(number, rank, log));
    if (reports) print_note(progress.aside(fmt::format("After step {}: {}", number, result)));
  };
  const int64_t traced = std::min(run.options.traced_steps, run.steps);
  rank.traced_work(run.options.trace, [&] {
    for (int64_t number = 1; number <= traced; ++number) take(number);
  });
  rank.work([&] {
    for (int64_t number = traced + 1; number <= run.steps; ++number) take(number);
  });
  return loss;
}

std::string introduction(const Run& run, const Report& report) {
  std::string text = fmt::format("{}\nData: {}\n", report_text(report), run.data->summary());
  if (run.evaluation_data)
    text += fmt::format("Evaluation data: {}\n", run.evaluation_data->summary());
  return text;
}

void train_rank(const Run& run, World& world) {
  const Request& request = run.request;
  RankRun rank(request, {run.data.get(), run.order, run.evaluation_data.get()}, world);
  rank.check_evaluation_data();
  const bool reports = world.rank() == rank.reporter();
  const bool saves = !run.options.out.empty();
  const std::string weights_path = weights_path_in(run.options.out);
  const WeightsLayout layout = state_layout(request.model, run.data->class_names());

  // A path that cannot be written is found before the first step.
  std::optional<PendingFolder> pending;
  std::optional<WeightsWriter> writer;
  std::optional<LogFile> log;
  together(world, [&] {
    if (reports && saves) {
      pending.emplace(run.options.out, request.model, request.origin.graph_json,
                      request.weights.source.get(), &layout);
    }
    if (reports && !run.options.log.empty()) log.emplace(run.options.log);
    if (world.rank() == 0 && !run.options.trace.empty()) check_writable(run.options.trace);
  });
  together(world, [&] {
    if (saves) writer.emplace(weights_path, layout);
    if (reports) print_note(introduction(run, rank.report()));
  });

  rank.start();
  const double loss = take_steps(run, rank, log, reports);
  together(world, [&] {
    if (!saves || !rank.trainer()) return;
    rank.trainer()->save(*writer);
    writer->finish();
  });
  together(world, [&] {
    if (!reports) return;
    if (saves) pending->publish();
    print_result(fmt::format("Trained for {}{}.{}\n", counted(run.steps, "step"),
                             run.steps > 0 ? fmt::format(", to a loss of {:.4f}", loss) : "",
                             saves ? " The weights are in " + weights_path : ""));
  });

  // The last evaluation comes once the weights are safe.
  if (!run.evaluation_data) return;
  rank.work([&] {
    const EvaluationResult result = evaluate_after(run.steps, rank, log);
    if (reports) print_result(fmt::format("Evaluation: {}.\n", evaluation_text(result)));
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
