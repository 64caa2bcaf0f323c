#include "partition/report/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "partition/report/advice/changes.h"
#include "partition/report/figures.h"

namespace pipefit {
namespace {

constexpr unsigned kMostThreads = 4;
constexpr double kLeastSpeedUp = 1.1;
constexpr int kMicroBatchesPerDevice = 4;  // With that many, a pipeline is mostly busy.

// What advice may spend, in the units of planning_cost().
constexpr double kWorkForProbes = 40e3, kWorkForChecks = 4e3, kWorkForSpeed = 30e3;

using Errand = std::function<MaybeChange()>;

// The time of planning grows about like this.
double planning_cost(const TrainingGraph& training, const Cluster& cluster) {
  return training.graph.node_count() * (1 + std::min<double>(cluster.size(), 256) / 8);
}

// In the order of the errands, whichever ends first.
std::vector<Change> run_all(const std::vector<Errand>& errands) {
  std::vector<MaybeChange> results(errands.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < errands.size(); i = next++) results[i] = errands[i]();
  };
  std::vector<std::future<void>> helpers;
  const size_t threads =
      std::min<size_t>({std::thread::hardware_concurrency(), kMostThreads, errands.size()});
  // Either policy, so that a process that may start no more threads still gets its advice.
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<Change> changes;
  for (MaybeChange& result : results) {
    if (result) changes.push_back(std::move(*result));
  }
  return changes;
}

// The change if it fits, or else with the host memory that makes it fit.
MaybeChange with_enough_host(const Trials& trials, MaybeChange change) {
  const std::optional<Plan> plan = change ? trials.draft(change->question) : std::nullopt;
  if (!plan) return std::nullopt;
  if (plan->fits()) return change;
  const MaybeChange host = more_host_memory(trials, change->question, *plan);
  return host ? MaybeChange(combined(*change, *host)) : std::nullopt;
}

std::vector<Change> single_changes(const Trials& trials, const Question& asked, const Plan& plan) {
  const auto if_it_fits = [&](MaybeChange change) {
    return change && trials.fits(change->question) ? change : std::nullopt;
  };
  // If activations bind by more than all the state, nothing that moves or sheds state can help.
  const CheckpointSize state = checkpoint_size(plan, asked.job.optimizer);
  const bool state_matters = -plan.least_headroom() <= 4 * state.weights + state.optimizer;

  std::vector<Errand> errands = {[&] { return free_layout(trials, asked); },
                                 [&] { return if_it_fits(allow_recomputing(asked)); }};
  if (state_matters) {
    errands.emplace_back([&] { return with_enough_host(trials, allow_offloading(asked)); });
    errands.emplace_back([&] { return more_host_memory(trials, asked, plan); });
  }
  for (const auto search : {more_devices, more_memory, smaller_norm_group, smaller_batch})
    errands.emplace_back([&, search] { return search(trials, asked, plan); });
  errands.emplace_back([&] { return if_it_fits(use_half_precision(asked)); });
  for (const Dimension& dimension : trials.model.dimensions)
    errands.emplace_back([&] { return shorter(trials, asked, plan, dimension); });
  for (const Optimizer::Kind kind : {Optimizer::Kind::kAdafactor, Optimizer::Kind::kSgd}) {
    if (state_matters)
      errands.emplace_back([&, kind] { return if_it_fits(use_optimizer(trials, asked, kind)); });
  }
  return run_all(errands);
}

// If no one change is enough, it gives up more and more, and looks for one more change each time.
std::vector<Change> changes_that_fit(const Trials& trials, const Question& asked,
                                     const Plan& plan) {
  std::vector<Change> changes = single_changes(trials, asked, plan);
  MaybeChange base;
  const auto question = [&]() -> const Question& { return base ? base->question : asked; };
  const auto add = [&](MaybeChange change) {
    if (change) base = base ? combined(*base, *change) : *change;
    return change.has_value();
  };
  const auto try_from_base = [&] {
    const std::optional<Plan> closest = trials.draft(question());
    if (!closest) return;
    if (closest->fits()) return changes.push_back(*base);
    for (const Change& last : single_changes(trials, question(), *closest)) {
      const bool changes_optimizer_twice =
          question().job.optimizer.kind != asked.job.optimizer.kind &&
          last.question.job.optimizer.kind != question().job.optimizer.kind;
      if (!last.advice.flags.empty() && !changes_optimizer_twice)
        changes.push_back(combined(*base, last));
    }
  };
  const auto has_flags = [](const Change& change) { return !change.advice.flags.empty(); };

  if (std::ranges::any_of(changes, has_flags)) return changes;
  const bool recomputes = add(allow_recomputing(question()));
  if (add(allow_offloading(question())) || recomputes) try_from_base();
  if (std::ranges::any_of(changes, has_flags)) return changes;
  const bool sheds_state = add(use_optimizer(trials, question(), Optimizer::Kind::kAdafactor));
  if (add(use_norm_group(trials, question(), 2)) || sheds_state) try_from_base();
  return changes;
}

// The least hardware with which the plan need not offload, or if it does not, recompute.
MaybeChange without_levels(const Trials& trials, const Question& asked, bool offloads,
                           decltype(more_memory) search) {
  Question strict = asked;
  strict.overrides.offload = Offload::kNever;
  if (!offloads) strict.overrides.recompute = Recompute::kNever;
  const std::optional<Plan> closest = trials.draft(strict);
  if (!closest || closest->fits()) return std::nullopt;
  MaybeChange change = search(trials, strict, *closest);
  if (!change) return std::nullopt;
  change->question.overrides.offload = asked.overrides.offload;
  change->question.overrides.recompute = asked.overrides.recompute;
  change->advice.text += offloads ? ", enough to offload nothing" : ", enough to recompute nothing";
  return change;
}

struct Prospect {
  double hope = 0;  // The share of the devices' time that it might save.
  Errand errand;
  bool keeps_layout = false;  // Whether the plan as it is can gain from it.
};

// Those of the same hope are tried in this order.
std::vector<Prospect> prospects(const Trials& trials, const Question& asked, const Plan& plan,
                                bool searches) {
  const TimeSpent time = mean_time(plan);
  const Seconds step = plan.prediction.step_seconds;
  const bool offloads =
      std::ranges::any_of(plan.stages, [](const StageSummary& s) { return s.levels.offloads(); });
  const int64_t devices = std::ssize(asked.cluster);
  const double unused = 1 - static_cast<double>(plan.devices_in_use()) / devices;
  const double saving = (time.recomputing + time.streaming + (offloads ? time.updating : 0)) / step;
  const double waiting = unused + (1 - unused) * (time.idle + time.all_reduce) / step;
  // A larger batch spreads what a step pays once, and may find work for unused devices.
  const double stages = plan.partition.stage_count();
  const Seconds filling = step * (stages - 1) / (plan.partition.micro_batches + stages - 1);
  const double once = (std::min(time.idle, filling) + time.all_reduce + time.updating) / step;
  const bool lacks_examples = asked.job.groups() < kMicroBatchesPerDevice * devices;
  const CheckpointSize state = checkpoint_size(plan, asked.job.optimizer);

  std::vector<Prospect> all;
  const auto add = [&](double hope, MaybeChange change, bool keeps_layout = false) {
    if (change)
      all.push_back({hope, [change = std::move(change)] { return change; }, keeps_layout});
  };
  // One group for each device allows replicas, and smaller ones a busy pipeline.
  const auto group_for = [&](int64_t groups) {
    return std::max<int64_t>(2, ceil_div(asked.job.batch, groups));
  };
  const int64_t large = group_for(devices), small = group_for(kMicroBatchesPerDevice * devices);
  add(waiting + saving, use_norm_group(trials, asked, large));
  if (small < large)
    add(large < asked.job.norm_group ? saving : waiting + saving,
        use_norm_group(trials, asked, small));

  const Overrides& given = asked.overrides;
  if (given.stages || given.replicas || given.micro_batches)
    all.push_back({waiting + saving, [&] { return free_layout(trials, asked); }});
  add(waiting + saving, allow_recomputing(asked));
  add(saving / 2, allow_offloading(asked));
  for (const auto search : {more_memory, more_devices}) {
    // A longer pipeline has more micro-batches in flight, so it seldom ends recomputation.
    const double hope = search == more_devices && !offloads ? saving / 2 : saving;
    all.push_back(
        {hope, [&, offloads, search] { return without_levels(trials, asked, offloads, search); }});
  }
  if (state.optimizer > 0)
    add(offloads ? saving : saving / 2, use_optimizer(trials, asked, Optimizer::Kind::kAdafactor));
  add(waiting, use_faster_link(asked), true);
  add(0.75 * (once + (lacks_examples && searches ? unused : 0)), use_larger_batch(trials, asked),
      true);
  return all;
}

// A job that is too large for any search still gets the changes that its plan can be adapted to.
std::vector<Change> faster_changes(const Trials& trials, const Question& asked, const Plan& plan,
                                   size_t most_searches) {
  const bool searches = most_searches > 0;
  std::vector<Prospect> all = prospects(trials, asked, plan, searches);
  std::erase_if(all, [&](const Prospect& prospect) {
    return (1 - prospect.hope) * kLeastSpeedUp > 1 || !(searches || prospect.keeps_layout);
  });
  std::ranges::stable_sort(all, std::greater(), &Prospect::hope);
  if (searches) all.resize(std::min(all.size(), most_searches));

  const double rate = asked.job.batch / plan.prediction.step_seconds;
  std::vector<Errand> errands;
  errands.reserve(all.size());
  for (const Prospect& prospect : all) {
    errands.emplace_back([&]() -> MaybeChange {
      MaybeChange change = prospect.errand();
      if (!change) return std::nullopt;
      const Question& question = change->question;
      const std::optional<Plan> other =
          searches ? trials.fastest(question)
                   : trials.adapted(question, plan, question.job.batch / asked.job.batch);
      if (!other || !other->fits()) return std::nullopt;
      const double speedup = question.job.batch / other->prediction.step_seconds / rate;
      if (speedup < kLeastSpeedUp) return std::nullopt;
      change->advice.speedup = speedup;
      change->advice.text +=
          fmt::format(": {:.1f}x as fast{}", speedup, searches ? "" : ", or more");
      return change;
    });
  }
  return run_all(errands);
}

}  // namespace

std::vector<Advice> advise(const Model& model, const TrainingGraph& training,
                           const Question& question, const Plan& plan) {
  const double cost = planning_cost(training, question.cluster);
  const auto count = [&](double work, double least, double most) {
    return static_cast<int>(std::clamp(work / cost, least, most));
  };
  const Trials trials{.model = model,
                      .training = training,
                      .probes = count(kWorkForProbes, 4, 12),
                      .checks = plan.fits() ? 0 : count(kWorkForChecks, 0, 8)};
  const size_t most_searches = count(kWorkForSpeed, 0, 16);
  std::vector<Advice> advice;
  for (Change& change : plan.fits() ? faster_changes(trials, question, plan, most_searches)
                                    : changes_that_fit(trials, question, plan)) {
    advice.push_back(std::move(change.advice));
  }
  std::ranges::stable_sort(advice, {}, [](const Advice& entry) {
    return std::pair(entry.changes_numbers, -entry.speedup.value_or(0));
  });
  return advice;
}

}  // namespace pipefit
