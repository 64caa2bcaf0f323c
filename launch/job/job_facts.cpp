#include "launch/job/job_facts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/text.h"
#include "launch/ranks.h"
#include "partition/file/plan_terms.h"
#include "partition/report/advice.h"
#include "runtime/checkpoint/checksums.h"

namespace pipefit {
namespace {

// A fingerprint takes a fraction of a second.
constexpr Bytes kMostSampledBytes = 8 * kMiB;
constexpr int64_t kMostSampled = 1 << 14, kMostSampledIfSlow = 16;

std::string trained_weights(const Request& request) {
  const TrainingGraph& training = request.training;
  std::vector<std::string> names;
  if (const std::optional<Model>& classifier = request.classifier) {
    for (const Weight& weight : classifier->weights) {
      if (weight.trainable) names.push_back(classifier->graph.value(weight.value).name);
    }
  } else {
    for (size_t i = 0; i < training.drives.size(); ++i) {
      if (training.drives[i].kind == Drive::Kind::kGradient)
        names.push_back(training.graph.value(training.weights[i].value).name);
    }
  }
  std::ranges::sort(names);
  uint32_t crc = 0;
  for (const std::string& name : names) crc = crc_of(std::as_bytes(std::span(name)), crc);
  return fmt::format("leaving {} ({:08X})", counted(std::ssize(names), "trained tensor"), crc);
}

std::string graph_of(const Model& model) {
  uint32_t crc = 0;
  for (const auto& [op, uses] : plan_terms::op_facts(model)) {
    const std::string text = op + uses;
    crc = crc_of(std::as_bytes(std::span(text)), crc);
  }
  return fmt::format("{:08X}", crc);
}

// A bad record is an error only at the step that needs it.
uint32_t add_example(const Dataset& data, int64_t example, uint32_t crc) {
  try {
    const Bindings dims = data.schema().step_dims(data.dims(example));
    std::vector<std::vector<std::byte>> fields;
    for (const Field& field : data.schema().fields) fields.emplace_back(field.bytes(dims));
    const std::vector<std::span<std::byte>> slots(fields.begin(), fields.end());
    data.read({example, example}, dims, slots);
    for (const std::vector<std::byte>& field : fields) crc = crc_of(field, crc);
    return crc;
  } catch (const InputError&) {
    return crc;
  }
}

}  // namespace

JobFacts facts_of(const Request& request, int64_t steps) {
  constexpr std::array kDecays = {"constant", "linear", "cosine"};
  const Job& job = request.job();
  const auto text = [](auto number) { return fmt::format("{}", number); };
  JobFacts facts{
      {"the model", request.model.name},
      {"--batch", text(job.batch)},
      {"--optimizer", std::string(name_of(job.optimizer.kind))},
      {"--momentum", text(job.optimizer.momentum)},
      {"--weight-decay", text(job.optimizer.weight_decay)},
      {"--clip", text(job.optimizer.clip)},
      {"--warmup", text(job.learning_rate.warmup_steps)},
      {"--lr-schedule", kDecays.at(static_cast<size_t>(job.learning_rate.decay))},
      {"--precision", std::string(short_name_of(job.precision))},
      {"--freeze", trained_weights(request)},
      {"--param-group", request.parameter_groups.empty()
                            ? "none"
                            : fmt::format("{}", fmt::join(request.parameter_groups, " "))},
      {"--norm-group", text(job.norm_group)},
      {"--seed", text(job.seed)}};
  set_rates(facts, job, job.learning_rate.peak);
  if (const std::optional<Distillation>& inner = request.distillation) {
    facts.insert({{"--inner-steps", text(inner->steps)},
                  {"--inner-epochs", text(inner->epochs)},
                  {"--images-per-class", text(inner->images_per_class)},
                  {"--init", inner->fresh ? "fresh" : "fixed"}});
  }
  if (!request.is_built_in) facts["the graph"] = graph_of(request.model);
  if (job.learning_rate.decay != LearningRate::Decay::kConstant) facts["--steps"] = text(steps);
  for (const auto& dim : job.dims) facts["--dim " + dim.first] = range_text(job.range(dim.first));
  return facts;
}

void set_rates(JobFacts& facts, const Job& job, double peak) {
  facts["--lr"] = fmt::format("{}", peak);
  std::vector<double> rates;
  for (const Optimizer::Group& group : job.optimizer.groups) {
    if (group.rate_factor != 1) rates.push_back(group.rate_factor * peak);
  }
  facts["the groups' lr"] =
      rates.empty() ? "like the others'" : fmt::format("{:.6g}", fmt::join(rates, ", "));
}

std::string fingerprint(const Dataset& data) {
  Bytes largest = 1;
  for (const Field& field : data.schema().fields) largest += field.bytes(data.schema().largest());
  const int64_t count = std::min({data.size(), data.is_slow() ? kMostSampledIfSlow : kMostSampled,
                                  ceil_div(kMostSampledBytes, largest)});
  uint32_t crc = 0;
  for (int64_t i = 0; i < count; ++i)
    crc = add_example(data, i + 1 == count ? data.size() - 1 : i * (data.size() / count), crc);
  return fmt::format("of {} ({:08X})", counted(data.size(), "example"), crc);
}

std::vector<ChangedFact> changed_facts(const JobFacts& before, const JobFacts& after) {
  std::vector<ChangedFact> changes;
  for (const auto& [name, value] : before) {
    const auto found = after.find(name);
    if (found != after.end() && found->second != value)
      changes.push_back({name, value, found->second});
  }
  return changes;
}

void require_same_facts(World& world, const JobFacts& facts) {
  std::string mine;
  for (const auto& [name, value] : facts) mine += fmt::format("{} {}\n", name, value);
  const std::vector<std::string> all = world.all_gather(mine);
  const auto before = std::ranges::adjacent_find(all, std::not_equal_to());
  if (before == all.end()) return;
  const std::vector<std::string> first = split_text(all.front(), '\n'),
                                 other = split_text(before[1], '\n');
  const auto [ours, theirs] = std::ranges::mismatch(first, other);
  const auto said = [](auto line, const auto& lines) {
    return line == lines.end() || line->empty() ? "less" : *line;
  };
  throw AgreedError(fmt::format("rank {} has {}, but rank 0 has {}. {}", before + 1 - all.begin(),
                                said(theirs, other), said(ours, first), kStartAlike),
                    kBadInput);
}

void require_same_version(World& world) {
  require_same_facts(world, {{"pipefit", PIPEFIT_VERSION}});
}

}  // namespace pipefit
