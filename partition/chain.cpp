#include "partition/chain.h"

#include <algorithm>
#include <numeric>

#include "partition/cost.h"

namespace pipefit {
namespace {

constexpr int kMostBlocks = 200;

// The place after a forward kernel.
struct Cut {
  NodeId after = kNone;
  Bytes crossing = 0;
  double position = 0;  // From 0 to 1: the mean of the shares of flops and of bytes before it.
};

bool has_kernel(const TrainingGraph& training, NodeId id) {
  return training.phases[id] != Phase::kUnused && !training.graph.node(id).op->view;
}

// The places between forward kernels.
std::vector<Cut> all_cuts(const TrainingGraph& training, const Bindings& sizes) {
  const Graph& graph = training.graph;
  std::vector<Cut> cuts;
  std::vector<Effort> efforts;
  std::vector<int> made_at(graph.value_count(), kNone);
  std::vector<int> last_read_at(graph.value_count(), kNone);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (training.phases[id] != Phase::kForward || !has_kernel(training, id)) continue;
    if (training.anchors[id] != id) continue;
    const Node& node = graph.node(id);
    for (const ValueId input : node.inputs)
      last_read_at[graph.storage_of(input)] = std::ssize(cuts);
    for (const ValueId output : node.outputs) made_at[output] = std::ssize(cuts);
    cuts.push_back({.after = id});
    efforts.push_back(effort_of(graph, node, sizes));
  }

  std::vector<Bytes> change(cuts.size());
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (made_at[id] == kNone || last_read_at[id] == kNone) continue;
    change[made_at[id]] += graph.value(id).type.bytes(sizes);
    change[last_read_at[id]] -= graph.value(id).type.bytes(sizes);
  }
  Effort total{.flops = 1, .bytes = 1};
  for (const Effort& effort : efforts) {
    total.flops += effort.flops;
    total.bytes += effort.bytes;
  }
  Cut running;
  for (size_t i = 0; i < cuts.size(); ++i) {
    cuts[i].crossing = running.crossing += change[i];
    cuts[i].position = running.position +=
        (efforts[i].flops / total.flops + efforts[i].bytes / total.bytes) / 2;
  }
  if (!cuts.empty()) cuts.pop_back();
  return cuts;
}

// Drops each cut that lies between two cheaper ones at most `reach` apart, as those inside a
// residual branch do.
std::vector<Cut> cheap_cuts(const std::vector<Cut>& cuts, double reach) {
  std::vector<Cut> kept;
  for (auto cut = cuts.begin(); cut != cuts.end(); ++cut) {
    const auto stops = [&](const Cut& other) {
      return other.crossing < cut->crossing || std::abs(other.position - cut->position) > reach;
    };
    const auto before = std::find_if(std::make_reverse_iterator(cut), cuts.rend(), stops);
    const auto after = std::find_if(cut + 1, cuts.end(), stops);
    if (before == cuts.rend() || after == cuts.end() ||
        after->position - before->position > reach) {
      kept.push_back(*cut);
    }
  }
  return kept;
}

// The cheapest cut in each of `parts` equal parts of the model.
std::vector<Cut> thinned(const std::vector<Cut>& cuts, int parts) {
  if (std::ssize(cuts) < parts) return cuts;
  const auto part_of = [&](const Cut& cut) { return static_cast<int>(cut.position * parts); };
  std::vector<Cut> kept;
  for (const Cut& cut : cuts) {
    if (kept.empty() || part_of(kept.back()) != part_of(cut)) kept.push_back(cut);
    if (cut.crossing < kept.back().crossing) kept.back() = cut;
  }
  return kept;
}

void record_usage(const TrainingGraph& training, NodeId id, int block, std::vector<Usage>& usage) {
  const Node& node = training.graph.node(id);
  const bool backward = is_backward(training.phases[id]);
  for (const ValueId input : node.inputs) {
    Usage& read = usage[training.graph.storage_of(input)];
    read.blocks.push_back(block);
    read.read_in_backward |= backward;
  }
  if (training.adds_to[id] != kNone) {
    usage[training.adds_to[id]].blocks.push_back(block);
    return;
  }
  for (const ValueId output : node.outputs) {
    usage[output].producer = block;
    usage[output].is_gradient = backward;
  }
}

void sort_unique(std::vector<int>& blocks) {
  std::ranges::sort(blocks);
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
}

}  // namespace

Chain contract(const TrainingGraph& training, const Bindings& sizes, int stages) {
  const std::vector<Cut> every = all_cuts(training, sizes);
  std::vector<Cut> cuts =
      thinned(cheap_cuts(every, 1.0 / std::max(8, stages)), std::max(kMostBlocks, 2 * stages));
  if (std::ssize(cuts) + 1 < stages) cuts = every;

  Chain chain;
  chain.blocks.resize(cuts.size() + 1);
  chain.usage.resize(training.graph.value_count());
  for (NodeId id = 0; id < training.graph.node_count(); ++id) {
    if (!has_kernel(training, id)) continue;
    if (training.phases[id] == Phase::kCount) {
      chain.counting.push_back(id);
      for (const ValueId input : training.graph.node(id).inputs) {
        const ValueId storage = training.graph.storage_of(input);
        if (training.graph.value(storage).role == Role::kWeight)
          chain.usage[storage].blocks.push_back(chain.size() - 1);
      }
      continue;
    }
    const auto block = static_cast<int>(
        std::ranges::lower_bound(cuts, training.anchors[id], {}, &Cut::after) - cuts.begin());
    Block& home = chain.blocks[block];
    (is_backward(training.phases[id]) ? home.backward : home.forward).push_back(id);
    record_usage(training, id, block, chain.usage);
  }
  for (Usage& usage : chain.usage) sort_unique(usage.blocks);
  return chain;
}

std::vector<int> blocks_of_weight(const TrainingGraph& training, const Chain& chain,
                                  size_t weight) {
  std::vector<int> blocks = chain.usage[training.weights[weight].value].blocks;
  if (const ValueId total = training.drives[weight].total; total != kNone) {
    std::ranges::copy(chain.usage[total].blocks, std::back_inserter(blocks));
  }
  sort_unique(blocks);
  return blocks.empty() ? std::vector{0} : blocks;
}

}  // namespace pipefit
