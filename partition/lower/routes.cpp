#include "partition/lower/routes.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace pipefit {
namespace {

// For each value, whether it is the storage of an input of these nodes.
std::vector<bool> read_by(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<bool> read(graph.value_count());
  for (const NodeId id : nodes) {
    for (const ValueId input : graph.node(id).inputs) read[graph.storage_of(input)] = true;
  }
  return read;
}

}  // namespace

Routes find_routes(const Problem& problem, const Partition& partition,
                   std::span<const Passes> passes) {
  const Graph& graph = problem.training.graph;
  std::vector<bool> runs(graph.node_count());
  for (const Passes& stage : passes) {
    for (const std::vector<NodeId>& nodes : stage) {
      for (const NodeId id : nodes) runs[id] = true;
    }
  }

  std::map<std::tuple<StageId, StageId, Pass>, std::vector<ValueId>> crossing;
  for (ValueId id = 0; id < std::ssize(problem.chain.usage); ++id) {
    const Usage& usage = problem.chain.usage[id];
    if (usage.producer == kNone || !runs[graph.value(id).producer]) continue;
    std::vector<int> readers = usage.blocks;
    if (usage.is_gradient) std::ranges::reverse(readers);
    StageId holder = partition.stage_of(usage.producer);
    for (const int block : readers) {
      const StageId reader = partition.stage_of(block);
      if (reader == holder) continue;
      crossing[{holder, reader, usage.is_gradient ? kBackwardPass : kForwardPass}].push_back(id);
      holder = reader;
    }
  }

  std::vector<std::vector<bool>> held;
  held.reserve(passes.size());
  for (const Passes& stage : passes) held.push_back(read_by(graph, stage[kBackwardPass]));
  Routes routes;
  for (const auto& [ends, values] : crossing) {
    const auto [from, to, pass] = ends;
    const bool kept = std::ranges::any_of(values, [&](ValueId id) -> bool { return held[to][id]; });
    routes.channels.push_back({from, to, pass, kept ? kBackwardPass : pass});
    routes.values.push_back(values);
  }
  return routes;
}

}  // namespace pipefit
