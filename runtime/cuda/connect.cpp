#include "runtime/cuda/connect.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>

#include "runtime/cuda/nccl_transport.h"
#include "runtime/transport/gather.h"

namespace pipefit::cuda {
namespace {

// NCCL picks an algorithm by the size of a message, and takes memory for each on its first use.
constexpr Bytes kLargestRehearsal = 32 * kMiB;
constexpr Bytes kSmallestRehearsal = 512;
constexpr int kRehearsalRatio = 16;

void check_ranks(const Connections& connections, int size) {
  const auto check_rank = [&](Rank rank) {
    if (rank < 0 || rank >= size) fail("there is no rank {} in a job of {} ranks", rank, size);
  };
  for (const auto& [from, to] : connections.sends) {
    check_rank(from);
    check_rank(to);
    if (from == to) fail("rank {} cannot send to itself", from);
  }
  for (const std::vector<Rank>& group : connections.groups)
    std::ranges::for_each(group, check_rank);
}

// The boot id, where there is one, tells apart hosts that were given the same name.
std::string host_identity() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) fail("cannot get the name of this host");
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fmt::format("{}\n{}", name.data(), boot);
}

void require_distinct_gpus(World& world, const std::string& bus_id) {
  std::map<std::string, Rank> users;
  for (const std::string& gpu : world.all_gather(bus_id + " of " + host_identity())) {
    const Rank rank = static_cast<Rank>(users.size());
    if (const auto [user, is_new] = users.emplace(gpu, rank); !is_new) {
      reject(
          "ranks {} and {} are both on GPU {}, but each rank needs a GPU of its own. Start no "
          "more ranks on a host than it has GPUs, and check CUDA_VISIBLE_DEVICES",
          user->second, rank, gpu.substr(0, gpu.find('\n')));
    }
  }
}

// The same on all ranks, and small beside the free memory of each.
Bytes agree_on_scratch(World& world) {
  const Bytes free = std::ranges::min(gather_values(world, free_device_memory()));
  return std::clamp(free / 8, kSmallestRehearsal, kLargestRehearsal);
}

// All ranks go through the connections in one order, so the first that is unfinished can proceed.
void rehearse(Transport& transport, Rank rank, const Connections& connections,
              std::span<std::byte> data) {
  const Site site{Lane::kTransfer, "the first use of a connection"};
  for (const auto& [from, to] : std::set(connections.sends.begin(), connections.sends.end())) {
    if (from == rank) transport.send(site, data, to);
    if (to == rank) transport.receive(site, data, from);
  }
  for (const auto& group : std::set(connections.groups.begin(), connections.groups.end())) {
    if (std::ranges::count(group, rank) > 0)
      transport.all_reduce(site, data, DType::kFloat32, group, AllReduce::Half::kBoth);
  }
  for (const auto& group : std::set(connections.halved.begin(), connections.halved.end())) {
    const size_t unit = group.size() * sizeof(float);
    if (std::ranges::count(group, rank) == 0 || data.size() < unit) continue;
    for (const auto half : {AllReduce::Half::kScatter, AllReduce::Half::kGather})
      transport.all_reduce(site, data.first(data.size() / unit * unit), DType::kFloat32, group,
                           half);
  }
}

// Among threads of one process, allocating or freeing can wait for another GPU's transfer, which in
// turn waits for this thread. Barriers keep the two apart.
void warm_up(Transport& transport, Lanes& lanes, World& world, const Connections& connections) {
  const auto barrier = [&] { world.all_gather(""); };
  const Bytes largest = agree_on_scratch(world);
  DeviceMemory scratch =
      device_zeros(largest, lanes.stream(Lane::kTransfer), "the first use of NCCL");
  barrier();
  for (Bytes size = largest; size >= kSmallestRehearsal; size /= kRehearsalRatio) {
    rehearse(transport, world.rank(), connections, {scratch.get(), static_cast<size_t>(size)});
    lanes.synchronize();
  }
  barrier();
  scratch.reset();
  barrier();
}

}  // namespace

std::unique_ptr<Transport> connect_with_nccl(Lanes& lanes, const std::string& bus_id, World& world,
                                             const Connections& connections) {
  check_ranks(connections, world.size());
  require_distinct_gpus(world, bus_id);
  lanes.make_current();
  auto transport = std::make_unique<NcclTransport>(lanes, world, connections);
  if (world.size() > 1) warm_up(*transport, lanes, world, connections);
  return transport;
}

}  // namespace pipefit::cuda
