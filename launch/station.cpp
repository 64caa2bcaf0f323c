#include "launch/station.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/op.h"
#include "kernels/cpu/kernels.h"
#include "launch/host.h"
#include "launch/job/gpus.h"
#include "launch/ranks.h"
#include "launch/trainer.h"
#include "runtime/cpu_device.h"
#include "runtime/transport/gather.h"
#include "runtime/transport/host_transport.h"

namespace pipefit {
namespace {

// Left free for what cannot be measured beforehand: the code of kernels, which the driver and the
// libraries load at their first use.
constexpr Bytes kLateMemory = 192 * kMiB;
constexpr int kMostAttempts = 4;

std::string account_of(const Plan& plan) {
  std::string account;
  for (const Program& program : plan.programs) account += listing(program);
  for (const Program& program : plan.evaluations) account += listing(program);
  for (const Stage& stage : plan.partition.stages) account += fmt::format("{}", stage.ranks);
  return account;
}

// Each process plans once, and all must come to the same plan.
std::shared_ptr<Report> agreed_report(const Request& request, const Question& question,
                                      World& world) {
  std::shared_ptr<Report> report;
  together(world, [&] {
    if (world.leads_process())
      report = std::make_shared<Report>(make_report(request, question, world.rank()));
  });
  const std::vector<int> leaders = gather_values(world, world.leads_process() ? 1 : 0);
  if (std::ranges::count(leaders, 1) > 1) require_same(world, "its plan", account_of(report->plan));
  return std::static_pointer_cast<Report>(world.from_leader(report));
}

void open_cpu(const Request& request, World& world, Station& station) {
  auto device = std::make_unique<CpuDevice>(cpu_kernels(request.threads));
  station.transport = std::make_unique<HostTransport>(world, *device);
  station.device = std::move(device);
}

Station set_up_cpu(const Request& request, const Question& question, World& world) {
  Station station{agreed_report(request, question, world)};
  together(world, [&] {
    if (station.plan().fits() && stage_of_rank(station.plan(), world.rank()))
      open_cpu(request, world, station);
  });
  return station;
}

bool has_convolutions(const Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).op->name.starts_with("conv")) return true;
  }
  return false;
}

std::unique_ptr<Gpu> open_gpu(const Request& request, World& world, GpuFacts& facts) {
  std::vector<GpuFacts> visible;
  together(world, [&] { visible = gpu_backend().gpus(); });
  const int index = gpu_index_of(world, std::ssize(visible));
  facts = visible[index];
  std::unique_ptr<Gpu> gpu;
  together(world, [&] {
    const Cluster& named = request.question.cluster;
    // A kind of the user's own may have any name.
    if (!named.empty() && figures_of(named[world.rank()].kind.name) &&
        kind_of(facts).name != named[world.rank()].kind.name) {
      reject("--devices asks for a {}, but GPU {} is a {}. Use --devices auto.",
             named[world.rank()].kind.name, index, facts.name);
    }
    if (const std::string missing = gpu_backend().missing_code(facts); !missing.empty())
      reject("{}", missing);
    gpu = gpu_backend().open(index);
    gpu->set_host_kernels(cpu_kernels(request.threads));
    if (has_convolutions(request.model.graph)) gpu->load_convolutions();
  });
  return gpu;
}

// Before the measurements, which sharing would spoil. All ranks find it at once.
void refuse_shared_gpus(Gpu& gpu, World& world) {
  try {
    gpu.connect(world, {});
  } catch (const InputError& error) {
    throw AgreedError(error.what(), kBadInput);
  }
}

// For advice on other devices, which can be given only if the table knows these.
std::vector<DeviceGroup> groups_of(const std::vector<GpuFacts>& gpus) {
  std::vector<DeviceGroup> groups;
  for (const GpuFacts& gpu : gpus) {
    const DeviceKind* kind = known_kind(gpu.name);
    if (!kind) return {};
    if (groups.empty() || groups.back().kind != kind) groups.push_back({0, kind});
    ++groups.back().count;
  }
  return groups;
}

// A device that the user named is planned as it would be offline, unless it really has less room.
Cluster tighter_of(const Cluster& named, Cluster measured) {
  const auto room = [&](const DeviceSpec& device) {
    return device.budget - reserve_of(device, measured.size() > 1);
  };
  for (size_t rank = 0; rank < named.size(); ++rank) {
    measured[rank].kind = named[rank].kind;
    if (room(named[rank]) <= room(measured[rank])) measured[rank] = named[rank];
  }
  return measured;
}

// What NCCL takes depends on the plan's connections, and the plan on what is left. So it plans,
// connects, measures, and plans again if that took memory which the plan had counted on.
Station set_up_gpu(const Request& request, Question question, World& world) {
  GpuFacts mine;
  std::unique_ptr<Gpu> opened = open_gpu(request, world, mine);
  Gpu& gpu = *opened;
  Station station{.device = std::move(opened)};
  refuse_shared_gpus(gpu, world);

  const std::vector<GpuFacts> facts = gather_facts(world, mine);
  const std::vector<Bytes> free = gather_values(world, gpu.free_memory());
  Cluster measured;
  for (Rank rank = 0; rank < world.size(); ++rank)
    measured.push_back({kind_of(facts[rank]), free[rank], kLateMemory, request.machines[rank]});
  if (request.choice.is_auto()) question.devices = groups_of(facts);

  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    station.transport.reset();
    question.cluster = tighter_of(request.question.cluster, measured);
    const std::shared_ptr<Report> report = agreed_report(request, question, world);
    station.report = report;
    Plan& plan = report->plan;
    if (!plan.fits()) return station;

    station.transport = gpu.connect(world, connections_of(plan));
    const std::vector<Bytes> left = gather_values(world, gpu.free_memory());
    bool holds = true;
    for (Rank rank = 0; rank < world.size(); ++rank) {
      const Bytes reserve =
          std::max(*measured[rank].measured_reserve, free[rank] - left[rank] + kLateMemory);
      measured[rank].measured_reserve = reserve;
      if (world.leads_process() && plan.cluster[rank].measured_reserve)
        plan.cluster[rank].measured_reserve = reserve;
      const std::optional<StageId> stage = stage_of_rank(plan, rank);
      holds &= !stage || plan.programs[*stage].arena_bytes + reserve <= free[rank];
    }
    world.all_gather("");  // The leader is done with the plan.
    if (holds) return station;
  }
  throw AgreedError("the GPUs' free memory keeps shrinking. Is another program starting on them?",
                    kRunFailed);
}

}  // namespace

Station set_up(const Request& request, const Question& question, World& world) {
  return request.opens_gpus ? set_up_gpu(request, question, world)
                            : set_up_cpu(request, question, world);
}

Station set_up_bare(const Request& request, const Connections& connections, World& world) {
  Station station;
  if (!request.opens_gpus) {
    together(world, [&] { open_cpu(request, world, station); });
    return station;
  }
  GpuFacts facts;
  std::unique_ptr<Gpu> gpu = open_gpu(request, world, facts);
  station.transport = gpu->connect(world, connections);
  station.device = std::move(gpu);
  return station;
}

void require_host_memory(const Plan& plan, World& world) {
  const std::vector<std::string> hosts = world.all_gather(host_name());
  together(world, [&] {
    const bool on_cpus = plan.cluster.front().kind.is_cpu();
    Bytes needed = 0;
    for (Rank rank = 0; rank < world.size(); ++rank) {
      const std::optional<StageId> stage = stage_of_rank(plan, rank);
      if (!stage || hosts[rank] != hosts[world.rank()]) continue;
      const Program& program = plan.programs[*stage];
      needed += program.pinned_bytes + (on_cpus ? program.arena_bytes : 0);
    }
    const Bytes memory = host_memory();
    if (needed <= memory) return;
    if (on_cpus) {
      reject(
          "the CPU devices need {} in all, but this host has {}. Give --devices sizes and a "
          "--host-memory that add up to less, or none.",
          format_bytes(needed), format_bytes(memory));
    }
    reject(
        "the GPUs need {} of pinned host memory in all, but this host has {}. Give a "
        "--host-memory below that, or none.",
        format_bytes(needed), format_bytes(memory));
  });
}

}  // namespace pipefit
