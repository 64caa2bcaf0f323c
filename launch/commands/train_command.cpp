#include "launch/commands/commands.h"
#include "launch/commands/training_loop.h"
#include "launch/feed.h"
#include "launch/files/run_paths.h"
#include "launch/stop_signals.h"
#include "runtime/checkpoint/shelf.h"

namespace pipefit {
namespace {

std::unique_ptr<Dataset> open_eval_data(const Run& run) {
  const RunOptions& options = run.options;
  const Model& model = run.request.model;
  // A distillation is tested on the part of its data that is for evaluation.
  const bool has_own = run.request.distillation && model.evaluation.exists();
  const std::string& path = options.eval_data.empty() && has_own ? options.data : options.eval_data;
  if (path.empty()) {
    if (options.eval_every) reject("--eval-every needs --eval-data.");
    return nullptr;
  }
  if (model.evaluation.loss.empty())
    reject("--eval-data: {} has no evaluation graph, so it can only be trained.", model.name);
  try {
    return open_evaluation_data(path, options.data_options, model, run.request.job(),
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

// What decides the numbers, besides the job's flags.
JobFacts facts_for_checkpoints(const Run& run) {
  JobFacts facts = facts_of(run.request, run.steps);
  facts["--data"] = fingerprint(*run.data);
  facts["--no-shuffle"] = run.order.shuffle ? "off" : "on";
  return facts;
}

// And what else the ranks do together.
JobFacts facts_for_ranks(const Run& run) {
  const RunOptions& options = run.options;
  const auto is_on = [](bool on) { return on ? "on" : "off"; };
  JobFacts facts = run.facts;
  facts["--steps"] = std::to_string(run.steps);
  facts["--eval-data"] = run.evaluation_data ? fingerprint(*run.evaluation_data) : "off";
  facts["--eval-every"] = std::to_string(options.eval_every.value_or(0));
  facts["--out"] = is_on(!options.saving.out.empty());
  facts["--save-every"] = std::to_string(options.saving.every.value_or(0));
  facts["--resume"] = is_on(options.saving.resume);
  facts["--trace-steps"] = std::to_string(options.trace.empty() ? 0 : options.traced_steps);
  return facts;
}

// The weights that a run began with may be gone by the time that it resumes. It needs only their
// names for the classes, which its checkpoints have too.
JobOptions for_resuming(JobOptions options, const SavingOptions& saving) {
  if (!saving.resume || options.weights.empty() || is_present(options.weights)) return options;
  if (const std::vector<int64_t> steps = Shelf::steps_in(saving.out); !steps.empty())
    options.weights = Shelf::path_of(saving.out, steps.back());
  return options;
}

}  // namespace

ExitStatus train_command(const JobOptions& options, const RunOptions& run_options,
                         World& processes) {
  // A run that has nothing to save ends at once. A rank may first have to name one that died.
  if (!run_options.saving.out.empty() || processes.size() > 1) catch_stop_signals();
  const Request request =
      read_request(for_resuming(options, run_options.saving), Intent::kRun, processes);
  std::optional<Run> run;
  together(processes, [&] {
    run.emplace(open_run(run_options, request));
    if (processes.size() > 1 || !run_options.saving.out.empty())
      run->facts = facts_for_checkpoints(*run);
  });
  if (processes.size() > 1) require_same_facts(processes, facts_for_ranks(*run));
  run_ranks(processes, request.ranks, [&](World& world) { train_rank(*run, world); });
  return kDone;
}

}  // namespace pipefit
