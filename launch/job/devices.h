#pragma once

// From the flags for devices, and the machines that the ranks are on, to the planner's cluster.

#include <span>
#include <string>

#include "launch/job/options.h"
#include "launch/job/request.h"

namespace pipefit {

// Whether the value of --devices names a cluster file.
bool is_cluster_file(const std::string& devices);

// Reads the cluster file, if there is one. What the flags leave out comes from `saved`.
// Throws InputError.
DeviceChoice choose_devices(const JobOptions& options, const DeviceChoice& saved = {});

struct RealHost {
  std::string name;
  Bytes memory = 0;
};

// Gives the memory of each node, which is its ranks' share of their host's. `hosts` is by rank.
// Unless the user has stated the nodes, it first makes one of each host. Throws InputError if a
// stated node lies on several.
std::vector<Bytes> place_on_hosts(Cluster& cluster, bool states_nodes,
                                  std::span<const RealHost> hosts);

// Fills in all that a request says of devices, from its choice of them. Every process calls this,
// and all get the same. Throws AgreedError.
void settle_devices(const JobOptions& options, Intent intent, World& processes, Request& request);

}  // namespace pipefit
