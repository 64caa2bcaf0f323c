#include "partition/report/phrases.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "ir/text.h"
#include "partition/report/figures.h"

namespace pipefit {
namespace {

constexpr size_t kMostRuns = 5;

// The length of the character that starts the text, or 0 if it is not one to show.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7f ? 1 : 0;
  const size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (byte(0) < 0xc0 || byte(0) > 0xf4 || text.size() < length) return 0;
  char32_t code = byte(0) & (0x7f >> length);
  for (size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(at) & 0x3f);
  }
  const auto within = [&](char32_t least, char32_t most) { return least <= code && code <= most; };
  const bool is_text = within(length == 2   ? 0xa0
                              : length == 3 ? 0x800
                                            : 0x10000,
                              0x10ffff) &&
                       !within(0xd800, 0xdfff) && !within(0xfffe, 0xffff);
  return is_text && !within(0x2028, 0x202e) && !within(0x2066, 0x2069) ? length : 0;
}

std::string kinds_phrase(const Cluster& cluster, const std::vector<Rank>& ranks) {
  std::vector<std::string_view> kinds;
  for (const Rank rank : ranks) {
    if (std::ranges::count(kinds, cluster[rank].kind.name) == 0)
      kinds.push_back(cluster[rank].kind.name);
  }
  return fmt::format("{} #{}", fmt::join(kinds, "/"), number_list(ranks));
}

std::string budget_note(const Machine& machine) {
  return machine.memory_is_given ? "" : " (what this machine can spare; see --host-memory)";
}

std::vector<std::string> device_refusal(const Plan& plan) {
  const StageId id = plan.tightest_stage();
  const Rank rank = tightest_rank(plan, id);
  const DeviceUse use = device_use(plan, id, rank);
  const std::array<NamedBytes, 6> parts = {{{"the optimizer state", use.optimizer},
                                            {"the weights", use.weights},
                                            {"the gradients", use.gradients},
                                            {"the activations", use.activations},
                                            {"the kernels' scratch space", use.workspace},
                                            {"the reserve for CUDA", use.reserve}}};
  const NamedBytes& largest = *std::ranges::max_element(parts, {}, &NamedBytes::bytes);
  return {fmt::format("Device {} needs {} and has {}, so it is {} short.", rank,
                      format_bytes(use.needed()), format_bytes(use.budget),
                      format_bytes(-use.headroom)),
          fmt::format("What binds most is {}, at {} ({} of the need).", largest.name,
                      format_bytes(largest.bytes),
                      percent(static_cast<double>(largest.bytes) / use.needed()))};
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string percent(double share) {
  return share > 1e-9 && share < 0.005 ? "<1%" : fmt::format("{:.0f}%", 100 * std::max(share, 0.0));
}

std::string number_list(std::vector<int> numbers) {
  std::ranges::sort(numbers);
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  if (runs.size() > kMostRuns) runs = {runs[0], runs[1], "...", runs.back()};
  return fmt::format("{}", fmt::join(runs, ","));
}

std::string flags_phrase(std::span<const std::string> flags) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("-_.,:=/").find(letter) != std::string::npos;
  };
  std::string phrase;
  for (const std::string& word : flags) {
    if (!phrase.empty()) phrase += ' ';
    const char* quote = std::ranges::all_of(word, is_plain) ? "" : "'";
    phrase += quote;
    for (const char letter : word) phrase += letter == '\'' ? "'\\''" : std::string(1, letter);
    phrase += quote;
  }
  return phrase;
}

std::string job_phrase(const Report& report) {
  std::string phrase =
      fmt::format("{} parameters, batch {}", format_count(report.parameters), report.job.batch);
  for (const auto& dim : report.job.dims)
    phrase += fmt::format(", {} {}", dim.first, range_text(report.job.range(dim.first)));
  if (is_half(report.job.precision))
    phrase += fmt::format(", {}", short_name_of(report.job.precision));
  return fmt::format("{}, {}", phrase,
                     report.plan.trains() ? name_of(report.job.optimizer.kind) : "evaluation");
}

std::string batch_sentence(const Report& report) {
  const Plan& plan = report.plan;
  if (!plan.mixing.empty()) {
    return fmt::format(
        "The model mixes the examples of a batch, so it gets one micro-batch and one replica: {}.",
        plan.mixing);
  }
  if (plan.programs[0].largest.at(kNormGroup) == 1) return "";
  if (report.job.groups() > 1)
    return fmt::format("Batch norm is over groups of {} examples.", report.job.norm_group);
  return "Batch norm is over the whole batch, which therefore cannot be split. See --norm-group.";
}

std::string layout_phrase(const Plan& plan) {
  const Partition& partition = plan.partition;
  return fmt::format("{} x {}{}, {} of {}{}", counted(partition.stage_count(), "stage"),
                     counted(partition.replicas(), "replica"),
                     plan.hosts.size() > 1 ? " on " + counted(std::ssize(plan.hosts), "node") : "",
                     counted(partition.micro_batches, "micro-batch", "micro-batches"),
                     plan.programs[0].largest.at(kBatch),
                     partition.stage_count() > 1 ? ", schedule " + plan.schedule : "");
}

std::string devices_phrase(const Plan& plan, StageId stage) {
  return kinds_phrase(plan.cluster, plan.partition.stages[stage].ranks);
}

std::string layers_phrase(const StageSummary& stage) {
  std::string text;
  for (const ChunkSummary& chunk : stage.chunks)
    text += (text.empty() ? "" : " and ") + layers_phrase(chunk.first_layer, chunk.last_layer);
  return text;
}

std::string layers_phrase(const std::string& first, const std::string& last) {
  return first == last ? first : first + " .. " + last;
}

std::vector<Saving> savings(const Plan& plan) {
  std::vector<Saving> all;
  // In `words`, {} is the sum of the level over the stages, as a size.
  const auto add = [&](auto LevelsInUse::* level, std::string_view key, std::string_view label,
                       std::string_view words) {
    std::vector<StageId> stages;
    Bytes sum = 0;
    for (StageId id = 0; id < std::ssize(plan.stages); ++id) {
      if (plan.stages[id].levels.*level) stages.push_back(id);
      sum += plan.stages[id].levels.*level;
    }
    if (stages.empty()) return;
    all.push_back(
        {key, label, fmt::format(fmt::runtime(words), format_bytes(sum)), std::move(stages)});
  };
  add(&LevelsInUse::tiled, "tiled_output", "tiled output",
      fmt::format("the output layer and its loss run in {} tiles", plan.tiles));
  add(&LevelsInUse::selective, "selective_recompute", "cheap ops recomputed",
      "cheap results, such as those of norms and activations, are recomputed");
  add(&LevelsInUse::blocks, "recompute", "layers recomputed",
      "layers run again in the backward pass, so their results are not kept");
  add(&LevelsInUse::nested, "nested_recompute", "nested recomputation",
      "recomputation is nested, so some layers run three times or more");
  add(&LevelsInUse::sharded, "sharded_optimizer", "sharded optimizer",
      "each replica has a part of the optimizer state");
  add(&LevelsInUse::host_state, "host_optimizer", "optimizer on host",
      "{} of weights have their optimizer state and update on the host");
  add(&LevelsInUse::streamed, "streamed_weights", "weights streamed",
      "{} of weights stay on the host, and are copied in layer by layer");
  add(&LevelsInUse::looked_up, "host_embedding", "embedding on host",
      "{} of embeddings stay on the host, which looks up their rows");
  return all;
}

std::string idle_reason(const Report& report) {
  const Plan& plan = report.plan;
  const std::vector<Rank> idle = idle_ranks(plan);
  if (idle.empty()) return "";
  const Overrides& given = report.overrides;
  const auto [stages, replicas] =
      std::pair(plan.partition.stage_count(), plan.partition.replicas());
  if (given.stages && given.replicas) return "--stages and --replicas leave no place for more";
  if (given.stages && std::ssize(idle) < stages)
    return "another replica needs a device for each stage";
  if (given.replicas && std::ssize(idle) < replicas)
    return "another stage needs a device for each replica";
  if (!plan.fits()) return "more devices would not lower the peak";
  if (replicas >= (plan.mixing.empty() ? report.job.groups() : 1) && plan.trains()) {
    return given.stages ? "the batch cannot be split further"
                        : "the batch cannot be split further, and more stages are no faster";
  }

  double slowest_used = plan.cluster[plan.partition.stages[0].ranks[0]].kind.flops;
  std::set<int> nodes_used;
  for (const Stage& stage : plan.partition.stages) {
    for (const Rank rank : stage.ranks) {
      slowest_used = std::min(slowest_used, plan.cluster[rank].kind.flops);
      nodes_used.insert(plan.cluster[rank].machine.index);
    }
  }
  if (std::ranges::all_of(idle, [&](Rank r) { return plan.cluster[r].kind.flops < slowest_used; }))
    return "slower devices would hold the others back";
  if (std::ranges::none_of(
          idle, [&](Rank r) { return nodes_used.contains(plan.cluster[r].machine.index); }))
    return "no layout over more nodes is predicted to be faster";
  return "no layout with more devices is predicted to be faster";
}

std::string idle_sentence(const Report& report) {
  const std::vector<Rank> idle = idle_ranks(report.plan);
  if (idle.empty()) return "";
  return fmt::format("{} not used ({}): {}.", counted(std::ssize(idle), "device is", "devices are"),
                     kinds_phrase(report.plan.cluster, idle), idle_reason(report));
}

std::string host_sentence(const Plan& plan) {
  const HostUse* tightest = tightest_host(plan);
  // CPU devices without a size share all of it.
  if (!tightest || (tightest->machine.memory == 0 && !tightest->machine.memory_is_given)) return "";
  const auto use = [](const HostUse& host) {
    return fmt::format("{} of {}", format_bytes(host.bytes), format_bytes(host.machine.memory));
  };
  std::string text = use(*tightest);
  const bool alike =
      std::ranges::all_of(plan.hosts, [&](const HostUse& host) { return use(host) == text; });
  if (alike) {
    if (plan.hosts.size() > 1) text += " on each node";
  } else if (plan.hosts.size() > kMostRuns) {
    text += fmt::format(" on node {}, the fullest", tightest->machine.index);
  } else {
    text.clear();
    for (const HostUse& host : plan.hosts) {
      text +=
          fmt::format("{}{} on node {}", text.empty() ? "" : ", ", use(host), host.machine.index);
    }
  }
  return fmt::format("Host memory: {}{}.", text, budget_note(tightest->machine));
}

std::string checkpoint_sentence(const Report& report) {
  if (!report.plan.trains()) return "";
  const CheckpointSize size = checkpoint_size(report.plan, report.job.optimizer);
  return fmt::format("Checkpoint: {} of weights, {}.", format_bytes(size.weights),
                     size.optimizer == 0 ? "and no optimizer state"
                                         : format_bytes(size.weights + size.optimizer) +
                                               " with the optimizer state");
}

std::string reserve_phrase(const Cluster& cluster) {
  bool measured = false;
  bool assumed = false;
  for (const DeviceSpec& device : cluster) {
    if (!device.kind.is_cpu()) (device.measured_reserve ? measured : assumed) = true;
  }
  if (!measured) return assumed ? "assumed" : "";
  return assumed ? "partly measured" : "measured";
}

std::vector<std::string> refusal_sentences(const Report& report) {
  const Plan& plan = report.plan;
  std::vector<std::string> sentences;
  if (plan.least_headroom() < 0) {
    sentences = device_refusal(plan);
    const NamedBytes tensor = largest_activation(plan);
    if (tensor.bytes > std::ranges::max(plan.cluster, {}, &DeviceSpec::budget).budget) {
      sentences.push_back(fmt::format("One tensor alone, of {}, is larger than any device: {}.",
                                      format_bytes(tensor.bytes), tensor.name));
    }
  }
  const HostUse& host = *tightest_host(plan);
  if (host.fits()) {
    const auto is_host_memory = [](const Advice& entry) {
      return entry.flags.size() == 2 && entry.flags[0] == "--host-memory";
    };
    if (std::ranges::any_of(report.advice, is_host_memory))
      sentences.emplace_back(
          "The host's budget binds too: it has no room for enough to be offloaded.");
    return sentences;
  }
  sentences.insert(
      sentences.begin(),
      fmt::format(
          "The host{} needs {} and has {}{}, so it is {} short.",
          node_count(plan.cluster) > 1 ? fmt::format(" of node {}", host.machine.index) : "",
          format_bytes(host.bytes), format_bytes(host.machine.memory), budget_note(host.machine),
          format_bytes(host.bytes - host.machine.memory)));
  return sentences;
}

std::string advice_heading(const Report& report) {
  if (report.plan.fits())
    return report.advice.empty() ? "" : "Each of these was planned, and is predicted to be faster:";
  if (report.was_saved)
    return "This is a saved plan. Run without --plan to search for one that fits.";
  if (report.advice.empty())
    return "No change that was tried makes it fit. Try a smaller model, or larger devices.";
  return "Add one of these to the command. Each was planned, and fits:";
}

}  // namespace pipefit
