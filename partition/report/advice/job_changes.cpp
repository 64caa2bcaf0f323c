// Changes to the job and the overrides.

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "ir/error.h"
#include "ir/sizes.h"
#include "partition/report/advice/changes.h"

namespace pipefit {
namespace {

constexpr int64_t kBatchFactor = 4;

// All sizes below `size`, down to `least`. Beyond a few thousand they are spaced out.
std::vector<int64_t> sizes_below(int64_t size, int64_t least) {
  std::vector<int64_t> sizes;
  while (size > least) sizes.push_back(size = std::max(least, size - 1 - size / 4096));
  return sizes;
}

bool can_run(const SizeRules& rules, const Bindings& dims, int64_t examples) {
  try {
    rules.check(dims, examples);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// A smaller batch may leave too few examples for an override.
bool has_enough_groups(const Question& question) {
  const Overrides& given = question.overrides;
  const int64_t groups = question.job.groups(), replicas = given.replicas.value_or(1);
  return replicas <= groups && given.micro_batches.value_or(1) <= ceil_div(groups, replicas);
}

MaybeChange use_batch(const Question& asked, int64_t size) {
  const Job& old = asked.job;
  Change change{asked,
                {fmt::format("{} the batch to {}", size < old.batch ? "Cut" : "Raise", size),
                 {"--batch", std::to_string(size)},
                 true}};
  change.question.job.batch = size;
  change.question.job.norm_group = std::min(old.norm_group, size);
  if (!has_enough_groups(change.question)) return std::nullopt;
  return change;
}

// `change` gives nothing for a size that is not allowed.
MaybeChange shrink(const Trials& trials, const Plan& closest, int64_t asked,
                   std::vector<int64_t> sizes, const std::function<MaybeChange(int64_t)>& change,
                   std::string_view if_nearest) {
  const auto with = [&](int64_t size) -> std::optional<Question> {
    MaybeChange changed = change(size);
    return changed ? std::optional(std::move(changed->question)) : std::nullopt;
  };
  const auto found = turn_until_it_fits(trials, {asked, std::move(sizes), with}, slack_of(closest));
  if (!found) return std::nullopt;
  MaybeChange result = change(found->value);
  if (found->is_nearest) result->advice.text += if_nearest;
  return result;
}

}  // namespace

std::string range_text(const SizeRange& range) {
  if (range.least == range.most) return std::to_string(range.most);
  if (range.listed.empty()) return fmt::format("{}..{}", range.least, range.most);
  return fmt::format("{}", fmt::join(range.listed, ","));
}

Change combined(const Change& first, Change second) {
  const Advice& a = first.advice;
  Advice& b = second.advice;
  b.text[0] = static_cast<char>(std::tolower(b.text[0]));
  b.text = a.text + ", and " + b.text;
  if (!b.flags.empty()) b.flags.insert(b.flags.begin(), a.flags.begin(), a.flags.end());
  b.changes_numbers |= a.changes_numbers;
  return second;
}

MaybeChange allow_recomputing(const Question& asked) {
  if (asked.overrides.recompute == Recompute::kAuto) return std::nullopt;
  Change change{asked, {"Let the planner choose what to recompute", {"--recompute", "auto"}}};
  change.question.overrides.recompute = Recompute::kAuto;
  return change;
}

MaybeChange allow_offloading(const Question& asked) {
  if (asked.overrides.offload == Offload::kAuto) return std::nullopt;
  Change change{asked, {"Let the planner offload to the host", {"--offload", "auto"}}};
  change.question.overrides.offload = Offload::kAuto;
  return change;
}

MaybeChange use_optimizer(const Trials& trials, const Question& asked, Optimizer::Kind kind) {
  const Optimizer& old = asked.job.optimizer;
  const bool is_sgd = old.kind == Optimizer::Kind::kSgd;
  if (!trials.training.trains() || (is_sgd ? old.momentum == 0 : old.kind == kind))
    return std::nullopt;
  Change change{asked,
                {kind == Optimizer::Kind::kSgd ? "Train with plain SGD, which keeps no state"
                                               : "Train with Adafactor, which keeps little state",
                 {},
                 true}};
  change.question.job.optimizer.kind = kind;
  change.question.job.optimizer.momentum = 0;
  std::vector<std::string>& flags = change.advice.flags;
  if (old.kind != kind) flags = {"--optimizer", std::string(name_of(kind))};
  if (old.momentum != 0) flags.insert(flags.end(), {"--momentum", "0"});
  return change;
}

MaybeChange use_half_precision(const Question& asked) {
  if (is_half(asked.job.precision)) return std::nullopt;
  for (const DType half : {DType::kBFloat16, DType::kFloat16}) {
    const auto has_it = [&](const DeviceSpec& device) { return has_precision(device.kind, half); };
    if (!std::ranges::all_of(asked.cluster, has_it)) continue;
    const std::string name(short_name_of(half));
    Change change{asked, {"Keep most activations in " + name, {"--precision", name}, true}};
    change.question.job.precision = half;
    return change;
  }
  return std::nullopt;
}

MaybeChange use_norm_group(const Trials& trials, const Question& asked, int64_t size) {
  if (!trials.training.uses_norm_groups || !trials.training.mixing.empty() ||
      size >= asked.job.norm_group) {
    return std::nullopt;
  }
  Change change{asked,
                {fmt::format("Take batch-norm statistics over groups of {}", size),
                 {"--norm-group", std::to_string(size)},
                 true}};
  change.question.job.norm_group = size;
  return change;
}

// The norm group stays as it is, which it would not by default.
MaybeChange use_larger_batch(const Trials& trials, const Question& asked) {
  MaybeChange change = use_batch(asked, kBatchFactor * asked.job.batch);
  if (!change || !trials.training.mixing.empty()) return std::nullopt;
  const Job& job = change->question.job;
  if (job.batch > kMostExamples) return std::nullopt;
  try {
    SizeRules(trials.model, job).check({}, job.batch);
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (trials.training.uses_norm_groups) {
    std::vector<std::string>& flags = change->advice.flags;
    flags.insert(flags.end(), {"--norm-group", std::to_string(job.norm_group)});
  }
  return change;
}

MaybeChange free_layout(const Trials& trials, const Question& asked) {
  const Overrides& given = asked.overrides;
  if (!given.stages && !given.replicas && !given.micro_batches && !given.schedule)
    return std::nullopt;
  Change change{asked, {"Take the layout that the planner would choose"}};
  Overrides& overrides = change.question.overrides;
  overrides = {.recompute = given.recompute, .offload = given.offload};
  const std::optional<Plan> free = trials.fastest(change.question);
  if (!free || !free->fits()) return std::nullopt;

  std::vector<std::string>& flags = change.advice.flags;
  const auto replace = [&](const char* flag, std::optional<int> Overrides::* setting, int chosen) {
    if (!(given.*setting)) return;
    overrides.*setting = chosen;
    if (given.*setting != chosen) flags.insert(flags.end(), {flag, std::to_string(chosen)});
  };
  replace("--stages", &Overrides::stages, free->partition.stage_count());
  replace("--replicas", &Overrides::replicas, free->partition.replicas());
  replace("--micro-batches", &Overrides::micro_batches, free->partition.micro_batches);
  if (given.schedule) overrides.schedule = free->partition.schedule;
  if (given.schedule != overrides.schedule)
    flags.insert(flags.end(), {"--schedule", free->schedule});
  if (flags.empty()) return std::nullopt;
  if (trials.fits(change.question)) return change;
  const std::optional<Plan> fixed = trials.fastest(change.question);
  return fixed && fixed->fits() ? MaybeChange(std::move(change)) : std::nullopt;
}

// By halves, which keeps the groups even. One example alone has no statistics to speak of.
MaybeChange smaller_norm_group(const Trials& trials, const Question& asked, const Plan& closest) {
  std::vector<int64_t> sizes;
  for (int64_t size = asked.job.norm_group; size > 2;) sizes.push_back(size = ceil_div(size, 2));
  return shrink(
      trials, closest, asked.job.norm_group, sizes,
      [&](int64_t size) { return use_norm_group(trials, asked, size); }, "");
}

MaybeChange smaller_batch(const Trials& trials, const Question& asked, const Plan& closest) {
  const SizeRules rules(trials.model, asked.job);
  return shrink(
      trials, closest, asked.job.batch, sizes_below(asked.job.batch, 1),
      [&](int64_t size) {
        return can_run(rules, {}, size) ? use_batch(asked, size) : std::nullopt;
      },
      ", the largest that fits");
}

// A range keeps its start, and a list its first sizes.
MaybeChange shorter(const Trials& trials, const Question& asked, const Plan& closest,
                    const Dimension& dimension) {
  const std::string& name = dimension.name;
  const SizeRange range = asked.job.range(name);
  std::vector<int64_t> sizes =
      sizes_below(range.most, range.least < range.most ? range.least : dimension.smallest);
  if (!range.listed.empty()) sizes.assign(range.listed.rbegin() + 1, range.listed.rend());
  if (sizes.empty()) return std::nullopt;

  Job any_size = asked.job;
  any_size.ranges[name] = {sizes.back(), range.most};
  const SizeRules rules(trials.model, any_size);
  const auto change = [&](int64_t size) -> MaybeChange {
    if (!can_run(rules, {{name, size}}, asked.job.batch)) return std::nullopt;
    SizeRange cut = {std::min(range.least, size), size, range.listed};
    std::erase_if(cut.listed, [&](int64_t listed) { return listed > size; });
    Change result{asked,
                  {fmt::format("Cut the {} to {}", name, size),
                   {"--dim", fmt::format("{}={}", name, range_text(cut))},
                   true}};
    Job& job = result.question.job;
    job.dims[name] = size;
    job.ranges.erase(name);
    if (cut.least < cut.most) job.ranges[name] = cut;
    return result;
  };
  return shrink(trials, closest, range.most, std::move(sizes), change, ", the most that fits");
}

}  // namespace pipefit
