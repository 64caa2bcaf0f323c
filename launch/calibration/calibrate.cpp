#include "launch/calibration/calibrate.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <filesystem>

#include "ir/op.h"
#include "ir/text.h"
#include "kernels/cpu/kernels.h"
#include "launch/calibration/measure.h"
#include "launch/files/text_file.h"
#include "launch/host.h"
#include "launch/job/gpus.h"
#include "launch/output.h"
#include "launch/ranks.h"
#include "partition/cost.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLargestFile = 256 * kMiB;

// All about a device that its times depend on.
std::string device_account(const Request& request, World& world) {
  std::string account =
      fmt::format("{}, {}, {} threads", processor_name(), describe_cpu_kernels(), request.threads);
  if (request.opens_gpus) {
    std::vector<GpuFacts> visible;
    together(world, [&] { visible = gpu_backend().gpus(); });
    account = fmt::format("{}, {}", visible[gpu_index_of(world, std::ssize(visible))].name,
                          gpu_backend().versions());
  }
  const Cluster& named = request.question.cluster;
  if (named.empty()) return account;
  const DeviceKind& kind = named[world.rank()].kind;
  return fmt::format("{}; as {} {} {}", account, kind.name, kind.flops, kind.bandwidth);
}

// The kernels of a step, by their sizes.
std::string job_account(const Request& request) {
  const Job& job = request.job();
  const Graph& graph = request.training.graph;
  const Bindings sizes = job.sizes(job.batch);
  std::string account = fmt::format("{} {} {} {} {}", PIPEFIT_VERSION, name_of(job.optimizer.kind),
                                    name_of(job.precision), sizes, request.saved_path);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (request.training.phases[id] == Phase::kUnused || graph.node(id).op->view) continue;
    const Effort effort = effort_of(graph, graph.node(id), sizes);
    account += fmt::format("\n{} {} {}", effort.op, effort.flops, effort.bytes);
  }
  return account;
}

// Empty if the user has no such folder.
fs::path cache_folder() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value ? value : "");
  };
  if (const fs::path own = setting("PIPEFIT_COSTS"); !own.empty()) return own;
  if (const fs::path all = setting("XDG_CACHE_HOME"); all.is_absolute())
    return all / "pipefit/costs";
  return setting("HOME").empty() ? fs::path() : setting("HOME") / ".cache/pipefit/costs";
}

// A line for each rank. Empty if there is no sound file for them.
std::string read_cache(const fs::path& path, int ranks) {
  try {
    std::string text = read_text_file(path, kLargestFile);
    const std::vector<std::string> lines = split_text(text, '\n');
    for (const std::string& line : lines) read_costs(line);
    return std::ssize(lines) == ranks ? text : "";
  } catch (const InputError&) {
    return "";
  }
}

void write_cache(const fs::path& path, const std::string& text) {
  try {
    std::error_code seen_in_writing;
    fs::create_directories(path.parent_path(), seen_in_writing);
    write_text_file(path, text);
  } catch (const Error& error) {
    print_note(fmt::format("The measured costs were not cached: {}\n", error.what()));
  }
}

// Only the first rank has the cache, so that all get the same costs.
std::string costs_text(Calibrate wish, const Request& request, int processes, World& world) {
  RankCosts costs{device_account(request, world)};
  const std::vector<std::string> places = world.all_gather(costs.device + " on " + host_name());
  fs::path path;
  std::string text;
  together(world, [&] {
    if (world.rank() > 0 || cache_folder().empty()) return;
    const size_t key =
        std::hash<std::string>()(fmt::format("{} {} {}", places, processes, job_account(request)));
    path = cache_folder() / fmt::format("{:016x}.jsonl", key);
    if (wish == Calibrate::kCached) text = read_cache(path, world.size());
  });
  text = world.all_gather(text).front();
  if (!text.empty()) return text;

  if (world.rank() == 0) print_note("Measuring the devices' kernels and links.\n");
  costs.kernels = measure_kernels(request, world);
  measure_links(request, world, costs);
  const std::vector<int> counts = gather_values(world, static_cast<int>(costs.kernels.size()));
  if (std::ranges::max(counts) == 0) {
    if (world.rank() == 0) print_note("No step of this job can run, so the table's costs stay.\n");
    return "";
  }
  text = fmt::format("{}", fmt::join(world.all_gather(costs_json(costs)), "\n"));
  if (!path.empty()) write_cache(path, text);
  return text;
}

}  // namespace

void calibrate(Calibrate wish, Request& request, World& processes) {
  require_same(processes, "its --calibrate", std::to_string(static_cast<int>(wish)));
  if (wish == Calibrate::kNever) return;
  std::string text;
  run_ranks(processes, request.ranks, [&](World& world) {
    std::string mine = costs_text(wish, request, processes.size(), world);
    if (world.rank() == processes.rank()) text = std::move(mine);
  });
  if (text.empty()) return;
  for (const std::string& line : split_text(text, '\n')) request.costs.push_back(read_costs(line));
}

}  // namespace pipefit
