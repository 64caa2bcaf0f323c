#include "partition/report/advice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/error.h"
#include "partition/device_list.h"

namespace pipefit {
namespace {

constexpr int kMostAdvisedDevices = 256;

using Flags = std::vector<std::string>;

bool has_overrides(const Overrides& overrides) {
  return overrides.stages || overrides.replicas || overrides.micro_batches ||
         overrides.recompute != Recompute::kAuto;
}

// A flag cannot be taken back, so an override that stands in the way gets the search's own value.
Flags flags_to_reach(const Partition& partition, const Overrides& overrides) {
  Flags flags;
  const auto replace = [&](const char* flag, std::optional<int> given, int chosen) {
    if (given && *given != chosen) flags.insert(flags.end(), {flag, std::to_string(chosen)});
  };
  replace("--stages", overrides.stages, partition.stage_count());
  replace("--replicas", overrides.replicas, partition.replicas());
  replace("--micro-batches", overrides.micro_batches, partition.micro_batches);
  const bool recomputes =
      std::ranges::any_of(partition.stages, [](const Stage& s) { return !s.recomputed.empty(); });
  if (overrides.recompute == Recompute::kAll ||
      (overrides.recompute == Recompute::kNever && recomputes)) {
    flags.insert(flags.end(), {"--recompute", "auto"});
  }
  return flags;
}

class Adviser {
 public:
  Adviser(const TrainingGraph& training, const Question& question)
      : training_(training), asked_(question) {}

  std::vector<Advice> advise(const Plan& plan) && {
    if (has_overrides(asked_.overrides) && offer(asked_, "Let the planner choose the layout", {})) {
      more_memory(plan);
      return std::move(advice_);
    }
    more_devices(plan);
    more_memory(plan);
    halve(
        asked_.job.norm_group, [](Job& job, int64_t size) { job.norm_group = size; },
        "Take batch-norm statistics over groups of", "--norm-group");
    halve(
        asked_.job.batch, [](Job& job, int64_t size) { job.batch = size; }, "Cut the batch to",
        "--batch");
    lighter_optimizer();
    for (const auto& dim : asked_.job.dims) {
      halve(
          dim.second, [&](Job& job, int64_t size) { job.dims[dim.first] = size; },
          fmt::format("Cut the {} to", dim.first), "--dim", dim.first + "=");
    }
    return std::move(advice_);
  }

 private:
  Plan plan_with(const Question& question, const Overrides& overrides) const {
    return draft_plan(training_, question.job, question.cluster, overrides);
  }

  // A smaller batch may leave too few examples for an override.
  bool fits(const Question& question, const Overrides& overrides = {}) const {
    try {
      return plan_with(question, overrides).fits();
    } catch (const InputError&) {
      return false;
    }
  }

  // Keeps the advice only if the very command that it leads to fits.
  bool offer(const Question& question, std::string text, Flags flags,
             bool changes_numbers = false) {
    Overrides overrides = asked_.overrides;
    if (!fits(question, overrides)) {
      if (!has_overrides(overrides)) return false;
      if (!fits(question)) return false;
      const Plan free = make_plan(training_, question.job, question.cluster);
      const Flags more = flags_to_reach(free.partition, overrides);
      flags.insert(flags.end(), more.begin(), more.end());
      if (overrides.stages) overrides.stages = free.partition.stage_count();
      if (overrides.replicas) overrides.replicas = free.partition.replicas();
      if (overrides.micro_batches) overrides.micro_batches = free.partition.micro_batches;
      if (std::ranges::count(more, "--recompute") > 0) overrides.recompute = Recompute::kAuto;
      if (!make_plan(training_, question.job, question.cluster, overrides).fits()) return false;
    }
    advice_.push_back({std::move(text), std::move(flags), changes_numbers});
    return true;
  }

  bool offer_devices(const Question& question, std::string text) {
    return offer(question, std::move(text), {"--devices", device_list_text(question.devices)});
  }

  // The fewest, by doubling and then bisecting. The largest device is the one that is repeated.
  void more_devices(const Plan& plan) {
    if (asked_.devices.empty()) return;
    const auto largest = std::ranges::max_element(asked_.devices, {}, [](const DeviceGroup& group) {
      return group.memory > 0 ? group.memory : group.kind->memory;
    });
    if (largest->memory == 0 && largest->kind->is_cpu()) return;  // They share one host's memory.
    const int given = device_count(asked_.devices);
    const auto with = [&](int count) {
      Question question = asked_;
      question.devices[largest - asked_.devices.begin()].count += count - given;
      question.cluster = make_cluster(question.devices, question.host);
      return question;
    };

    int too_few = given;
    int enough = 2 * given;
    for (Bytes headroom = plan.least_headroom();; too_few = std::exchange(enough, 2 * enough)) {
      if (enough > kMostAdvisedDevices) return;
      const Bytes now = plan_with(with(enough), {}).least_headroom();
      if (now >= 0) break;
      if (enough > 2 * given && now <= headroom) return;
      headroom = now;
    }
    while (enough - too_few > 1) {
      const int middle = (too_few + enough) / 2;
      (fits(with(middle)) ? enough : too_few) = middle;
    }
    offer_devices(with(enough), fmt::format("Use {} devices", enough));
  }

  // As many devices, each large enough. A larger device also gets a larger workspace.
  void more_memory(const Plan& plan) {
    if (asked_.devices.empty()) return;
    Question question = asked_;
    Cluster& cluster = question.cluster;
    Bytes headroom = plan.least_headroom();
    const auto least_budget = [&] {
      return std::ranges::min(cluster, {}, &DeviceSpec::budget).budget;
    };
    Bytes needed = 0;
    for (int attempt = 0; attempt < 6 && headroom < 0; ++attempt) {
      needed = round_up(least_budget() - headroom, kMiB);
      int first = 0;
      for (DeviceGroup& group : question.devices) {
        if (cluster[first].budget < needed && !grow(group, needed)) return;
        first += group.count;
      }
      cluster = make_cluster(question.devices, question.host);
      headroom = plan_with(question, asked_.overrides).least_headroom();
    }
    const bool same_kinds = std::ranges::equal(question.devices, asked_.devices, {},
                                               &DeviceGroup::kind, &DeviceGroup::kind);
    offer_devices(question, same_kinds
                                ? fmt::format("Have {} free on each device", format_bytes(needed))
                                : "Use larger GPUs");
  }

  // The same kind if it can have that much, or else the smallest GPU that has.
  bool grow(DeviceGroup& group, Bytes needed) const {
    group.memory = needed;
    if (group.kind->is_cpu()) return needed <= asked_.host.memory / device_count(asked_.devices);
    if (needed <= group.kind->memory) return true;
    group = {group.count};
    for (const DeviceKind& kind : device_kinds()) {
      if (kind.memory >= needed && (!group.kind || kind.memory < group.kind->memory))
        group.kind = &kind;
    }
    return group.kind != nullptr;
  }

  void lighter_optimizer() {
    const Optimizer& optimizer = asked_.job.optimizer;
    if (state_names(optimizer).empty()) return;
    Question question = asked_;
    question.job.optimizer.kind = Optimizer::Kind::kSgd;
    question.job.optimizer.momentum = 0;
    offer(question, "Train with plain SGD, which keeps no state",
          optimizer.momentum != 0 ? Flags{"--momentum", "0"} : Flags{"--optimizer", "sgd"}, true);
  }

  // Offers the first of a half, a quarter and so on of a size that fits.
  void halve(int64_t size, const std::function<void(Job&, int64_t)>& set, const std::string& text,
             const std::string& flag, const std::string& prefix = "") {
    const auto with = [&](int64_t smaller) {
      Question question = asked_;
      set(question.job, smaller);
      question.job.norm_group = std::min(question.job.norm_group, question.job.batch);
      return question;
    };
    if (size == 1 || !fits(with(1))) return;
    for (size /= 2; size >= 1; size /= 2) {
      if (offer(with(size), fmt::format("{} {}", text, size), {flag, prefix + std::to_string(size)},
                true))
        return;
    }
  }

  const TrainingGraph& training_;
  const Question& asked_;
  std::vector<Advice> advice_;
};

}  // namespace

std::string range_text(const SizeRange& range) {
  if (range.least == range.most) return std::to_string(range.most);
  if (range.listed.empty()) return fmt::format("{}..{}", range.least, range.most);
  return fmt::format("{}", fmt::join(range.listed, ","));
}

std::vector<Advice> advise(const TrainingGraph& training, const Question& question,
                           const Plan& plan) {
  return Adviser(training, question).advise(plan);
}

}  // namespace pipefit
