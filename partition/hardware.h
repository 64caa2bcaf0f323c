#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor_type.h"
#include "ir/units.h"

namespace pipefit {

struct Link {
  double bandwidth = 0;  // Bytes per second, each way.
  Seconds latency = 0;

  bool operator==(const Link&) const = default;
};

// The rates are what transfers are assumed to reach, which is less than the line's.
struct NamedLink {
  std::string_view name;
  Link link;
};

std::span<const NamedLink> named_links();

// By a name such as "pcie4", "NVLink 3", "ethernet-25g", "100GbE" or "infiniband". Case and
// punctuation do not count. Throws InputError.
Link find_link(std::string_view name);

class KernelSamples;

// What the cost model knows of a type of device. Rates are per second, and in float32.
struct DeviceKind {
  std::string name;
  Bytes memory = 0;      // All of it. A CPU has none of its own.
  Bytes reserve = 0;     // Assumed to be taken by the driver and libraries.
  double flops = 0;      // Peak; for a CPU, of one thread.
  double bandwidth = 0;  // To its memory; for a CPU, of one thread.
  Bytes cache = 0;  // What a kernel moves beyond this costs three times as much. 0 for no limit.
  std::array<double, 3> shares{};  // Of the peak, by Work::Kind.
  Seconds launch = 0;              // The fixed cost of a kernel.
  Link link;                       // To another device of its node, unless the node has its own.
  Link host_link;                  // To the host's memory.
  // How many times faster a wide 3x3 convolution at stride 1 is than its products suggest.
  double winograd = 1;
  double wave = 0;  // A product with this many results keeps half of it busy. 0 for any number.
  std::shared_ptr<const KernelSamples> samples;  // They correct the figures above.
  int generation = 0;       // Of a GPU: the major number of its compute capability.
  double half_speedup = 1;  // Of a matrix product, if its factors are halves.

  bool is_cpu() const { return memory == 0; }
  bool operator==(const DeviceKind&) const = default;
};

std::span<const DeviceKind> device_kinds();

// The first generation of GPUs that multiplies in that precision. A CPU has them all.
int least_generation(DType precision);
inline bool has_precision(const DeviceKind& kind, DType precision) {
  return kind.is_cpu() || kind.generation >= least_generation(precision);
}

// What a maker or a driver says of a card.
struct GpuFigures {
  std::string name;
  int generation = 0;  // The major number of its compute capability.
  Bytes memory = 0;
  double flops = 0;
  double bandwidth = 0;
  std::optional<Link> link;       // To others of its kind. Otherwise they meet over `host_link`.
  std::optional<Link> host_link;  // Otherwise the PCIe of its generation.
};

// The shares of the peak rates that kernels reach are those of its generation. One that is not
// known, such as 0, gets those of a recent card.
DeviceKind gpu_kind(const GpuFigures& figures);

// The figures that a built-in GPU kind was made from, to start another from. Null for other names.
const GpuFigures* figures_of(std::string_view kind_name);

// A node of the cluster: a host with its devices.
struct Machine {
  int index = 0;
  Bytes memory = 0;  // The budget for what the plans of all its devices keep on the host.
  // If not, the budget is a guess, and binds only a plan that offloads.
  bool memory_is_given = false;
  std::optional<Link> inside;  // Between its devices.
  Link network{1.1e9, 50e-6};  // To other nodes. Its devices share it.

  bool operator==(const Machine&) const = default;
};

struct DeviceSpec {
  DeviceKind kind;
  Bytes budget = 0;                       // Its free memory, reserve included.
  std::optional<Bytes> measured_reserve;  // Otherwise the kind's is assumed.
  Machine machine;

  bool operator==(const DeviceSpec&) const = default;
};

// The devices, by rank.
using Cluster = std::vector<DeviceSpec>;

inline constexpr int kMostDevices = 4096;

// What lives outside the arena. `connected` is whether the device talks to others.
Bytes reserve_of(const DeviceSpec& device, bool connected);

// The cap on a kernel's scratch memory. It is part of the arena.
enum class Workspace { kAmple, kLean };
Bytes workspace_of(const DeviceSpec& device, Workspace grant);

// The system, the ranks' own code and the user's script get an eighth of a host, up to this.
inline constexpr Bytes kMostHostReserve = 16 * kGiB;

// The machines that a device list is placed on. Each has the whole list.
struct Host {
  Bytes memory = 0;  // Of each. Divided among its CPU devices that are given no size.
  int threads = 1;   // For each CPU device.
  int nodes = 1;
  // Machine::memory, if it is given. Otherwise that is what the CPU devices and a reserve leave.
  std::optional<Bytes> budget;
};

// One entry of a device list, `[COUNTx]KIND[:MEMORY]`.
struct DeviceGroup {
  int count = 1;
  const DeviceKind* kind = nullptr;
  Bytes memory = 0;  // 0 if not given.
};

int device_count(std::span<const DeviceGroup> groups);  // On one node.
Cluster make_cluster(std::span<const DeviceGroup> groups, const Host& host);

// The two halves of make_cluster(). The first gives only what the user has stated: a CPU device has
// one thread, and a budget of 0 if it has no size. The second fills in the rest from the memory of
// each node, by its index.
Cluster stated_cluster(std::span<const DeviceGroup> groups, int nodes);
Cluster completed_cluster(Cluster stated, std::span<const Bytes> memory, int threads);

Cluster with_host_budget(Cluster cluster, Bytes budget);  // As if it was given for each node.
int node_count(const Cluster& cluster);

}  // namespace pipefit
