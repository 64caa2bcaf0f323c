#include "partition/rebuilt.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <unordered_set>

#include "partition/cost.h"

namespace pipefit {
namespace {

// Each stage that rebuilds a value holds a copy of the constants that it comes from.
constexpr Bytes kLargestConstant = 4 * kMiB;

// Cheap is moving at most this share of a forward pass's bytes, or else this many.
constexpr double kCheapShare = 1.0 / 32;
constexpr double kAlwaysCheap = kMiB;
constexpr double kFlopsPerByte = 8;  // About what a device does while it moves one.

}  // namespace

std::vector<bool> find_rebuilt(const TrainingGraph& training, const Bindings& sizes) {
  const Graph& graph = training.graph;
  const auto cost_of_node = [&](NodeId id) {
    const Effort effort = effort_of(graph, graph.node(id), sizes);
    return effort.bytes + effort.flops / kFlopsPerByte;
  };
  double forward = 0;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (training.phases[id] == Phase::kForward && !graph.node(id).op->view)
      forward += cost_of_node(id);
  }
  const double limit = std::max(kAlwaysCheap, kCheapShare * forward);

  // Of making each storage from the sources. A value that it reaches by two ways counts twice.
  std::vector<double> costs(graph.value_count(), std::numeric_limits<double>::infinity());
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (graph.value(id).role == Role::kInput) costs[id] = 0;
  }
  for (size_t i = 0; i < training.weights.size(); ++i) {
    const Weight& weight = training.weights[i];
    if (weight.kind != Weight::Kind::kParameter &&
        training.drives[i].kind == Drive::Kind::kNothing &&
        graph.value(weight.value).type.bytes({}) <= kLargestConstant) {
      costs[weight.value] = 0;
    }
  }

  std::vector<bool> rebuilt(graph.node_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const Phase phase = training.phases[id];
    if (phase != Phase::kForward && phase != Phase::kEvaluation) continue;
    if (node.op->view || training.adds_to[id] != kNone) continue;
    if (std::ranges::any_of(node.outputs, std::bind_front(&TrainingGraph::is_output, &training)))
      continue;
    double cost = 0;
    for (const ValueId input : node.inputs) cost += costs[graph.storage_of(input)];
    if (cost <= limit) cost += cost_of_node(id);
    if (cost > limit) continue;
    rebuilt[id] = true;
    for (const ValueId output : node.outputs) costs[output] = cost;
  }
  return rebuilt;
}

std::vector<NodeId> with_rebuilt(const Graph& graph, const std::vector<bool>& rebuilt,
                                 const std::vector<NodeId>& nodes) {
  std::vector<NodeId> all;
  std::unordered_set<NodeId> made;
  for (const NodeId reader : nodes) {
    const auto first = std::ssize(all);
    all.push_back(reader);
    for (auto next = first; next < std::ssize(all); ++next) {
      for (const ValueId input : graph.node(all[next]).inputs) {
        const NodeId id = graph.value(graph.storage_of(input)).producer;
        if (id != kNone && rebuilt[id] && made.insert(id).second) all.push_back(id);
      }
    }
    std::sort(all.begin() + first, all.end());
  }
  return all;
}

}  // namespace pipefit
