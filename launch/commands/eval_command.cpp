#include <cmath>

#include "launch/commands/commands.h"
#include "launch/commands/progress.h"
#include "launch/job/job_facts.h"
#include "launch/output.h"
#include "launch/rank_run.h"

namespace pipefit {
namespace {

void evaluate_rank(const Request& request, const Dataset& data, Format format, World& world) {
  RankRun rank(request, {.evaluation = &data}, world);
  const bool reports = world.rank() == rank.reporter();
  if (reports)
    print_note(fmt::format("{}\nData: {}\n", report_text(rank.report()), data.summary()));
  rank.start();

  Progress progress(ceil_div(data.size(), request.job().batch), reports ? terminal_columns() : 0,
                    "batch");
  const std::optional<EvaluationResult> result = rank.evaluate([&](const RankRun::Step& batch) {
    if (!std::isfinite(batch.result.loss)) {
      throw AgreedError(fmt::format("the loss is {}. Check the weights and the data for values "
                                    "that are huge or not finite.",
                                    batch.result.loss),
                        kRunFailed);
    }
    if (reports) print_note(progress.after_step(batch.result.loss, batch.examples, batch.seconds));
  });
  together(world, [&] {
    if (!reports) return;
    print_result(format == Format::kJson
                     ? evaluation_json(result.value()) + "\n"
                     : fmt::format("Evaluation: {}.\n", evaluation_text(result.value())));
  });
}

}  // namespace

ExitStatus eval_command(const JobOptions& options, const RunOptions& run, Format format,
                        World& processes) {
  const Request request = read_request(options, Intent::kEvaluate, processes);
  const Job& job = request.job();
  std::unique_ptr<Dataset> data;
  const KnownClasses known{request.weights.source->class_names(), request.weights.path.empty()};
  together(processes, [&] {
    data = open_evaluation_data(run.data, run.data_options, request.model, job, known);
  });
  if (processes.size() > 1) require_same_facts(processes, {{"--data", fingerprint(*data)}});
  if (request.weights.path.empty() && processes.rank() == 0) {
    print_note(fmt::format("No --weights were given, so {} is evaluated untrained, at --seed {}.\n",
                           request.model.name, job.seed));
  }
  run_ranks(processes, request.ranks,
            [&](World& world) { evaluate_rank(request, *data, format, world); });
  return kDone;
}

}  // namespace pipefit
