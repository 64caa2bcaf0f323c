#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "launch/commands/commands.h"
#include "launch/files/run_paths.h"
#include "launch/files/text_file.h"
#include "launch/host.h"
#include "launch/job/job_facts.h"
#include "launch/median.h"
#include "launch/output.h"
#include "launch/rank_run.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

constexpr int64_t kWarmUpSteps = 2, kUsualSteps = 10;

struct Measurement {
  Report report;
  Seconds step = 0;  // The median.
  double bubble = 0;
  Seconds start_up = 0;              // From the start of the command to that of the first step.
  std::vector<Bytes> peak_resident;  // By process.
};

Measurement measure(const Request& request, const Dataset& data, const RunOptions& run,
                    Seconds launched, World& world) {
  const int64_t steps = run.steps.value_or(kUsualSteps);
  const Job& job = request.job();
  RankRun rank(request, {&data, {data.size(), job.batch, job.seed, false}}, world);
  rank.start();
  std::vector<Seconds> times;
  Seconds in_kernels = 0, first_step = 0;
  const auto take = [&](int64_t first, int64_t last) {
    for (int64_t number = first; number <= last; ++number) {
      const RankRun::Step step =
          rank.step(number, job.learning_rate.at(number, kWarmUpSteps + steps));
      if (number == 1) first_step = steady_seconds() - step.seconds;
      if (number <= kWarmUpSteps) continue;
      times.push_back(step.seconds);
      in_kernels += step.result.kernel_seconds;
    }
  };
  const int64_t traced = kWarmUpSteps + std::min(run.traced_steps, steps);
  rank.work([&] { take(1, kWarmUpSteps); });
  rank.begin_trace(run.trace);
  rank.work([&] { take(kWarmUpSteps + 1, traced); });
  rank.end_trace();
  rank.work([&] { take(traced + 1, kWarmUpSteps + steps); });
  const auto busy = gather_values(
      world, times.empty() ? 0 : in_kernels / std::reduce(times.begin(), times.end()));
  return {rank.report(), gather_values(world, times.empty() ? 0 : median(times))[rank.reporter()],
          1 - std::reduce(busy.begin(), busy.end()) / rank.report().plan.devices_in_use(),
          std::ranges::max(gather_values(world, first_step == 0 ? 0 : first_step - launched))};
}

std::string as_json(const Request& request, const Measurement& measured) {
  const Plan& plan = measured.report.plan;
  return fmt::format(
      "{{\"examples_per_second\": {}, \"step_seconds\": {}, \"predicted_step_seconds\": {}, "
      "\"bubble\": {}, \"predicted_bubble\": {}, \"peak_rss_bytes\": {}, \"stages\": {}, "
      "\"replicas\": {}, \"micro_batches\": {}, \"schedule\": \"{}\", \"threads\": {}, "
      "\"flops\": {}, \"calibrated\": {}, \"start_up_seconds\": {}}}\n",
      request.job().batch / measured.step, measured.step, plan.prediction.step_seconds,
      measured.bubble, plan.prediction.bubble, measured.peak_resident, plan.partition.stage_count(),
      plan.partition.replicas(), plan.partition.micro_batches, plan.schedule, request.threads,
      plan.prediction.flops_without_recompute, !request.costs.empty(), measured.start_up);
}

std::string as_text(const Request& request, const Measurement& measured) {
  std::vector<std::string> peaks;
  std::ranges::transform(measured.peak_resident, std::back_inserter(peaks), format_bytes);
  return fmt::format(
      "{}Measured:  {} a step, {} examples/s, devices idle {:.0f}% of the time.\n"
      "Peak resident memory of each process: {}.\nKernels: {}.\n",
      report_text(measured.report), format_seconds(measured.step),
      format_rate(request.job().batch / measured.step), 100 * measured.bubble,
      fmt::join(peaks, ", "),
      request.opens_gpus ? "CUDA"
                         : fmt::format("{}; threads for each device: {}", describe_cpu_kernels(),
                                       request.threads));
}

}  // namespace

ExitStatus bench_command(const JobOptions& options, const RunOptions& run, Format format,
                         World& processes) {
  const Seconds launched = steady_seconds();
  const Request request = read_request(options, Intent::kRun, processes);
  const auto data = open_training_data("synthetic", {}, request.model, request.job());
  together(processes, [&] {
    check_run_paths(run, request);
    if (processes.rank() == 0 && !run.trace.empty()) check_writable(run.trace);
  });
  require_same_facts(processes,
                     {{"--steps", std::to_string(run.steps.value_or(kUsualSteps))},
                      {"--trace-steps", std::to_string(run.trace.empty() ? 0 : run.traced_steps)}});
  Measurement measured;
  run_ranks(processes, request.ranks, [&](World& world) {
    Measurement mine = measure(request, *data, run, launched, world);
    if (world.rank() == 0) measured = std::move(mine);
  });
  measured.peak_resident = gather_values(processes, peak_resident_bytes());
  if (processes.rank() == 0) {
    print_result(format == Format::kJson ? as_json(request, measured) : as_text(request, measured));
  }
  return kDone;
}

}  // namespace pipefit
