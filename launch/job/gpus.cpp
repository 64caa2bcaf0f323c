#include "launch/job/gpus.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <sstream>

#include "ir/text.h"
#include "launch/host.h"
#include "launch/trainer.h"

namespace pipefit {
namespace {

// Whether a word of the text starts with the name, in any case and with any spaces, and no digit
// follows.
bool mentions(std::string_view text, std::string_view name) {
  const std::string whole = lower_case(text), wanted = lower_case(name);
  const auto at = [&](size_t i) { return static_cast<unsigned char>(whole[i]); };
  for (size_t start = 0; start < whole.size(); ++start) {
    if (start > 0 && std::isalnum(at(start - 1))) continue;
    size_t end = start, matched = 0;
    for (; end < whole.size() && matched < wanted.size(); ++end) {
      if (whole[end] == ' ') continue;
      if (whole[end] != wanted[matched]) break;
      ++matched;
    }
    if (matched == wanted.size() && !std::isdigit(at(end))) return true;
  }
  return false;
}

}  // namespace

int gpu_index_of(World& world, int visible) {
  const std::vector<std::string> hosts = world.all_gather(host_name());
  return static_cast<int>(
             std::count(hosts.begin(), hosts.begin() + world.rank(), hosts[world.rank()])) %
         visible;
}

// "NVIDIA A100-SXM4-40GB" is an A100, and "RTX A1000" is not. The longest name wins.
const DeviceKind* known_kind(const std::string& driver_name) {
  const DeviceKind* best = nullptr;
  for (const DeviceKind& kind : device_kinds()) {
    if (!kind.is_cpu() && mentions(driver_name, kind.name) &&
        (!best || kind.name.size() > best->name.size())) {
      best = &kind;
    }
  }
  return best;
}

DeviceKind kind_of(const GpuFacts& gpu) {
  const DeviceKind* known = known_kind(gpu.name);
  const auto marks_a_variant = [&](const char* word) {
    return mentions(gpu.name, word) && !known->name.ends_with(word);
  };
  constexpr std::array kVariants = {"Ti", "Super", "Laptop", "Mobile", "Max-Q", "PCIe", "NVL"};
  if (known && std::ranges::none_of(kVariants, marks_a_variant)) return *known;
  return gpu_kind(
      {known ? known->name : gpu.name, gpu.major, gpu.memory, gpu.flops, gpu.bandwidth});
}

std::vector<GpuFacts> gather_facts(World& world, const GpuFacts& mine) {
  std::vector<GpuFacts> all;
  for (const std::string& text :
       world.all_gather(fmt::format("{} {} {} {} {} {}", mine.major, mine.minor, mine.memory,
                                    mine.flops, mine.bandwidth, mine.name))) {
    GpuFacts& gpu = all.emplace_back();
    std::istringstream in(text);
    std::getline(
        in >> gpu.major >> gpu.minor >> gpu.memory >> gpu.flops >> gpu.bandwidth >> std::ws,
        gpu.name);
  }
  return all;
}

Connections connections_of(const Plan& plan) {
  std::set<std::pair<Rank, Rank>> sends;
  std::set<std::vector<Rank>> groups, halved;
  std::vector<const Program*> programs;
  for (const auto* list : {&plan.programs, &plan.evaluations}) {
    for (const Program& program : *list) programs.push_back(&program);
  }
  for (const Rank first : plan.partition.stages.front().ranks) {
    const Placement placement = placement_of(plan.partition, first);
    for (const Program* program : programs) {
      for (const Body& body : program->bodies) {
        for (const Instruction& instruction : body.instructions) {
          if (const auto* send = std::get_if<Send>(&instruction.action)) {
            sends.emplace(placement.rank_of(program->stage), placement.rank_of(send->to));
          } else if (const auto* sum = std::get_if<AllReduce>(&instruction.action)) {
            groups.insert(placement.members_of(*sum));
            if (sum->half != AllReduce::Half::kBoth) halved.insert(placement.members_of(*sum));
          }
        }
      }
    }
  }
  return {
      {sends.begin(), sends.end()}, {groups.begin(), groups.end()}, {halved.begin(), halved.end()}};
}

}  // namespace pipefit
