#pragma once

// The terms in which a saved plan speaks of a model and its devices. They are part of the format:
// none depends on how nodes are numbered, and a change to one would strand the plans of users.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/training_graph.h"
#include "partition/hardware.h"

namespace pipefit::plan_terms {

inline constexpr const char* kModelEnd = "end";  // Where the last block ends.
inline constexpr const char* kFrozen = " frozen";
inline constexpr Bytes kMostBytes = Bytes{1} << 50;

// For each node: "layer/op" if it is a forward kernel, with "#2" for the second of that op in that
// layer, and so on. Otherwise empty.
std::vector<std::string> kernel_names(const TrainingGraph& training);

// Names, each with what is said of it.
using Facts = std::vector<std::pair<std::string, std::string>>;

Facts input_facts(const Model& model);   // "int64[batch, sequence]"
Facts weight_facts(const Model& model);  // "float32[256, 64] frozen"

// For each op, a digest of its uses: their layers, settings and operands.
Facts op_facts(const Model& model);

// Consecutive ranks of one kind on one node.
struct DeviceRun {
  int node = 0;
  std::string kind;
  int count = 0;

  bool operator==(const DeviceRun&) const = default;
};
std::vector<DeviceRun> device_runs(const Cluster& cluster);

}  // namespace pipefit::plan_terms
