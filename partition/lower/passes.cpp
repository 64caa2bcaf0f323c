#include "partition/lower/passes.h"

#include <algorithm>
#include <unordered_set>

#include "partition/rebuilt.h"

namespace pipefit {
namespace {

std::vector<NodeId> forward_nodes(const Chain& chain, BlockRange range) {
  std::vector<NodeId> nodes;
  for (int block = range.begin; block < range.end; ++block) {
    std::ranges::copy(chain.blocks[block].forward, std::back_inserter(nodes));
  }
  return nodes;
}

// Those of `candidates` that `readers` depend on.
std::vector<NodeId> needed_by(const Graph& graph, const std::vector<NodeId>& candidates,
                              const std::vector<NodeId>& readers) {
  std::unordered_set<NodeId> wanted;
  const auto want_inputs = [&](NodeId id) {
    for (const ValueId input : graph.node(id).inputs) {
      wanted.insert(graph.value(graph.storage_of(input)).producer);
    }
  };
  std::ranges::for_each(readers, want_inputs);
  std::vector<NodeId> needed;
  for (size_t i = candidates.size(); i-- > 0;) {
    if (!wanted.contains(candidates[i])) continue;
    needed.push_back(candidates[i]);
    want_inputs(candidates[i]);
  }
  std::ranges::reverse(needed);
  return needed;
}

std::vector<NodeId> backward_nodes(const Problem& problem, const Stage& stage) {
  std::vector<NodeId> nodes;
  for (int end = stage.blocks.end; end > stage.blocks.begin;) {
    const auto segment = std::ranges::find(stage.recomputed, end, &BlockRange::end);
    const bool recomputed = segment != stage.recomputed.end();
    const BlockRange range = recomputed ? *segment : BlockRange{end - 1, end};
    std::vector<NodeId> gradients;
    for (; end > range.begin; --end) {
      std::ranges::copy(problem.chain.blocks[end - 1].backward, std::back_inserter(gradients));
    }
    if (recomputed) {
      std::ranges::copy(
          needed_by(problem.training.graph, forward_nodes(problem.chain, range), gradients),
          std::back_inserter(nodes));
    }
    std::ranges::copy(gradients, std::back_inserter(nodes));
  }
  return nodes;
}

}  // namespace

std::vector<NodeId> nodes_of_pass(const Problem& problem, const Stage& stage, Pass pass) {
  return with_rebuilt(problem.training.graph, problem.chain.rebuilt,
                      pass == kForwardPass ? forward_nodes(problem.chain, stage.blocks)
                                           : backward_nodes(problem, stage));
}

std::vector<NodeId> nodes_of_evaluation(const Problem& problem, const Stage& stage) {
  if (!problem.training.trains()) return nodes_of_pass(problem, stage, kForwardPass);
  std::vector<NodeId> nodes;
  for (int block = stage.blocks.begin; block < stage.blocks.end; ++block)
    std::ranges::copy(problem.chain.blocks[block].evaluation, std::back_inserter(nodes));
  return with_rebuilt(problem.training.graph, problem.chain.rebuilt, nodes);
}

}  // namespace pipefit
