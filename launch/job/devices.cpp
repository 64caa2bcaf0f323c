#include "launch/job/devices.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "ir/text.h"
#include "launch/files/text_file.h"
#include "launch/host.h"
#include "launch/output.h"
#include "launch/ranks.h"
#include "partition/device_list.h"
#include "partition/file/edited_json.h"
#include "runtime/gpu.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

constexpr Bytes kLargestClusterFile = kMiB;

// The visible GPUs, one for each process if there are several; or else the CPU. The GPUs are not
// known until they are opened, so any kind stands in for them.
Cluster find_devices(Request& request, const World& processes) {
  std::string reason = "there is no NVIDIA driver";
  if (gpu_driver_is_present()) {
    try {
      const auto visible = static_cast<int>(gpu_backend().gpus().size());
      request.opens_gpus = true;
      return Cluster(processes.size() > 1 ? processes.size() : visible, {device_kinds().back()});
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  if (processes.rank() == 0)
    print_note(fmt::format("No GPU can be used ({}). Using the CPU.\n", reason));
  request.question.devices = parse_device_list(fmt::format("{}xcpu", processes.size()));
  return stated_cluster(request.question.devices, 1);
}

// `flag` is what messages call the devices. Returns whether they are GPUs.
bool check_runnable(const Cluster& cluster, const std::string& flag, const World& processes) {
  const auto is_gpu = [](const DeviceSpec& device) { return !device.kind.is_cpu(); };
  const bool has_gpus = std::ranges::any_of(cluster, is_gpu);
  if (has_gpus && !std::ranges::all_of(cluster, is_gpu))
    reject("{}: a run uses either GPUs or CPU devices, not both.", flag);
  if (processes.size() > 1 && processes.size() != std::ssize(cluster)) {
    reject("{} processes were started for {}. Use mpirun -np {}, or change --devices.",
           processes.size(), counted(std::ssize(cluster), "device"), cluster.size());
  }
  if (!has_gpus) return false;
  size_t visible = 0;
  try {
    visible = gpu_backend().gpus().size();
  } catch (const Error& error) {
    reject(
        "{}: no GPU can be used here: {}\n"
        "       `pipefit plan` works for any devices, and --devices cpu trains on the CPU.",
        flag, error.what());
  }
  if (processes.size() > 1 || visible >= cluster.size()) return true;
  reject("{} asks for {} GPUs, but this host shows {}. {}", flag, cluster.size(), visible,
         node_count(cluster) > 1
             ? fmt::format("Start it on all its nodes, with mpirun -np {}.", cluster.size())
             : "Check CUDA_VISIBLE_DEVICES, or use --devices auto.");
}

// By rank. Devices that are only planned for are on machines like that of rank 0.
std::vector<RealHost> hosts_of(const Cluster& cluster, bool are_here, World& processes) {
  const std::vector<std::string> names = processes.all_gather(host_name());
  const std::vector<Bytes> memory = gather_values(processes, host_memory());
  std::vector<RealHost> hosts;
  for (size_t rank = 0; rank < cluster.size(); ++rank) {
    const size_t process = are_here && processes.size() > 1 ? rank : 0;
    hosts.push_back(
        {are_here ? names[process] : std::to_string(cluster[rank].machine.index), memory[process]});
  }
  return hosts;
}

bool takes_nodes(DeviceChoice choice) {
  choice.nodes = 1;
  try {
    return !stated_cluster(choice).empty();
  } catch (const InputError&) {
    return false;  // Its file has several entries.
  }
}

}  // namespace

bool is_cluster_file(const std::string& devices) {
  if (lower_case(devices).ends_with(".json") || devices.find('/') != std::string::npos) return true;
  if (lower_case(devices) == "auto" || !is_present(devices)) return false;
  try {
    parse_device_list(devices);
    return false;
  } catch (const InputError&) {
    return true;
  }
}

DeviceChoice choose_devices(const JobOptions& options, const DeviceChoice& saved) {
  DeviceChoice choice = options.devices.empty() ? saved : DeviceChoice();
  if (options.nodes) choice.nodes = options.nodes;
  if (options.host_memory) choice.host_memory = options.host_memory;
  try {
    if (is_cluster_file(options.devices)) {
      const std::string text = read_text_file(options.devices, kLargestClusterFile);
      choice.cluster_json = parse_edited_json(text).root().dump();
    } else if (!options.devices.empty() && lower_case(options.devices) != "auto") {
      choice.list = options.devices;
    }
    stated_cluster(choice);
  } catch (const InputError& error) {
    if (options.devices.empty()) throw;
    reject("--devices {}: {}", options.devices, error.what());
  }
  if (choice.is_auto() && choice.nodes > 1) {
    reject(
        "--nodes {} repeats a list of devices, so name those of one node, as in --devices 8xV100. "
        "With auto, the nodes are those that mpirun starts the ranks on.",
        *choice.nodes);
  }
  return choice;
}

std::vector<Bytes> place_on_hosts(Cluster& cluster, bool states_nodes,
                                  std::span<const RealHost> hosts) {
  std::map<std::string, int> numbers, ranks_on;
  for (const RealHost& host : hosts) {
    numbers.try_emplace(host.name, std::ssize(numbers));
    ++ranks_on[host.name];
  }
  std::map<int, std::vector<Rank>> nodes;
  for (Rank rank = 0; rank < std::ssize(cluster); ++rank) {
    if (!states_nodes) cluster[rank].machine.index = numbers[hosts[rank].name];
    std::vector<Rank>& node = nodes[cluster[rank].machine.index];
    node.push_back(rank);
    if (hosts[rank].name == hosts[node.front()].name) continue;
    reject(
        "ranks {} and {} are on one node of the devices that were given, but run on the hosts {} "
        "and {}. Start each node's ranks on one host, one after another (mpirun --map-by slot), "
        "or change --nodes or the cluster file.",
        node.front(), rank, hosts[node.front()].name, hosts[rank].name);
  }
  std::vector<Bytes> memory;
  memory.reserve(nodes.size());
  for (const auto& [index, ranks] : nodes) {
    const RealHost& host = hosts[ranks.front()];
    memory.push_back(host.memory * std::ssize(ranks) / ranks_on[host.name]);
  }
  return memory;
}

void settle_devices(const JobOptions& options, Intent intent, World& processes, Request& request) {
  const DeviceChoice& choice = request.choice;
  Question& question = request.question;
  Cluster cluster;
  together(processes, [&] {
    cluster = choice.is_auto() ? find_devices(request, processes) : stated_cluster(choice);
    if (!choice.list.empty()) question.devices = parse_device_list(choice.list);
    if (choice.is_auto() || intent == Intent::kPlanOnly) return;
    const std::string flag =
        options.devices.empty() ? "the saved plan's --devices" : "--devices " + options.devices;
    request.opens_gpus = check_runnable(cluster, flag, processes);
  });
  require_same(processes, "having a GPU", request.opens_gpus ? "yes" : "no");
  request.ranks = static_cast<int>(cluster.size());
  request.threads = options.threads.value_or(
      processes.size() > 1 ? threads_for_each(processes.ranks_on_this_host(), 1)
                           : threads_for_each(request.ranks, request.ranks));

  // Hosts may differ, and the ranks must plan alike.
  const int threads = gather_values(processes, request.threads).front();
  const std::vector<RealHost> hosts =
      hosts_of(cluster, intent != Intent::kPlanOnly || choice.is_auto(), processes);
  std::vector<Bytes> memory;
  together(processes, [&] { memory = place_on_hosts(cluster, choice.states_nodes(), hosts); });
  if (choice.host_memory) cluster = with_host_budget(std::move(cluster), *choice.host_memory);
  cluster = completed_cluster(std::move(cluster), memory, threads);

  // A list that the launcher has spread over hosts has the memory of them all.
  const int nodes = choice.states_nodes() ? node_count(cluster) : 1;
  question.host = {std::reduce(memory.begin(), memory.end()) / nodes, threads, nodes,
                   choice.host_memory};
  question.takes_nodes = takes_nodes(choice);
  for (const DeviceSpec& device : cluster) request.machines.push_back(device.machine);
  if (!choice.is_auto() || !request.opens_gpus) question.cluster = std::move(cluster);
}

}  // namespace pipefit
