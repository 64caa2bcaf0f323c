#include "partition/evaluation_blocks.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/op.h"

namespace pipefit {
namespace {

// An evaluation kernel, and what it gains by being in certain blocks.
struct Wish {
  NodeId node = kNone;
  std::vector<std::pair<int, double>> gains;
  int earliest = 0;  // Its first block if no weight is ever copied to an earlier one.
};

struct Deal {
  double gain = 0;
  std::vector<int> blocks;  // For each wish.
};

// A weight outweighs any number of kernels that merely follow their namesakes in training. Those
// settle the cuts between weights, which so fall where training found that few bytes cross.
std::vector<Wish> wishes_of(const TrainingGraph& training, const Chain& chain) {
  const Graph& graph = training.graph;
  const double namesake_gain = 1.0 / graph.node_count();
  std::map<std::pair<std::string_view, const Op*>, std::set<int>> namesakes;
  for (int block = 0; block < chain.size(); ++block) {
    for (const NodeId id : chain.blocks[block].forward)
      namesakes[{graph.node(id).path, graph.node(id).op}].insert(block);
  }
  std::vector<std::vector<int>> holders(graph.value_count());
  for (size_t i = 0; i < training.weights.size(); ++i) {
    const ValueId weight = training.weights[i].value;
    if (!chain.usage[weight].blocks.empty() || training.drives[i].total != kNone)
      holders[weight] = blocks_of_weight(training, chain, i);
  }

  std::vector<Wish> wishes;
  std::vector<int> earliest(graph.value_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (training.phases[id] != Phase::kEvaluation || node.op->view || chain.rebuilt[id]) continue;
    Wish& wish = wishes.emplace_back(Wish{id});
    for (const int block : namesakes[{node.path, node.op}])
      wish.gains.emplace_back(block, namesake_gain);
    for (const ValueId input : node.inputs)
      wish.earliest = std::max(wish.earliest, earliest[graph.storage_of(input)]);
    for (const ValueId input : node.inputs) {
      const ValueId storage = graph.storage_of(input);
      for (const int block : holders[storage])
        wish.gains.emplace_back(block, graph.value(storage).type.bytes({}));
      const auto next = std::ranges::lower_bound(holders[storage], wish.earliest);
      if (next != holders[storage].end()) wish.earliest = *next;
    }
    for (const ValueId output : node.outputs) earliest[output] = wish.earliest;
  }
  return wishes;
}

// The best blocks that never descend along the list.
Deal deal_in_order(const std::vector<Wish>& wishes, int blocks) {
  std::vector<double> best(blocks);  // Of the wishes so far, in the blocks up to each one.
  std::vector<bool> taken(wishes.size() * blocks);
  for (size_t i = 0; i < wishes.size(); ++i) {
    for (const auto& [block, gain] : wishes[i].gains) best[block] += gain;
    for (int block = 0; block < blocks; ++block) {
      taken[i * blocks + block] = block == 0 || best[block] > best[block - 1];
      if (block > 0) best[block] = std::max(best[block], best[block - 1]);
    }
  }
  Deal deal{best.back(), std::vector<int>(wishes.size())};
  int block = blocks - 1;
  for (size_t i = wishes.size(); i-- > 0;) {
    while (!taken[i * blocks + block]) --block;
    deal.blocks[i] = block;
  }
  return deal;
}

}  // namespace

// The second order serves an evaluation that runs independent branches the other way round.
void place_evaluation(const TrainingGraph& training, Chain& chain) {
  if (std::ranges::count(training.phases, Phase::kEvaluation) == 0) return;
  const std::vector<Wish> as_written = wishes_of(training, chain);
  std::vector<Wish> as_trained = as_written;
  std::ranges::stable_sort(as_trained, {}, &Wish::earliest);

  const Deal first = deal_in_order(as_written, chain.size());
  const Deal second = deal_in_order(as_trained, chain.size());
  const bool reorder = second.gain >= first.gain + 1;
  for (size_t i = 0; i < as_written.size(); ++i) {
    chain.blocks[(reorder ? second : first).blocks[i]].evaluation.push_back(
        (reorder ? as_trained : as_written)[i].node);
  }
}

}  // namespace pipefit
