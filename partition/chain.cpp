#include "partition/chain.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "partition/cost.h"
#include "partition/evaluation_blocks.h"
#include "partition/rebuilt.h"

namespace pipefit {
namespace {

constexpr int kMostBlocks = 200;

// Recomputation does not reach inside a block. So for the memory of a very long graph to grow as
// the root of its length, its blocks must too.
int most_blocks(size_t kernels) {
  return std::max(kMostBlocks, static_cast<int>(2 * std::sqrt(kernels)));
}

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
std::vector<Cut> all_cuts(const TrainingGraph& training, const std::vector<bool>& rebuilt,
                          const Bindings& sizes) {
  const Graph& graph = training.graph;
  std::vector<Cut> cuts;
  std::vector<Effort> efforts;
  std::vector<int> made_at(graph.value_count(), kNone);
  std::vector<int> last_read_at(graph.value_count(), kNone);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (training.phases[id] != Phase::kForward || !has_kernel(training, id)) continue;
    if (rebuilt[id]) continue;
    if (training.anchors[id] == id) {
      cuts.push_back({.after = id});
      efforts.emplace_back();
    }
    // Kernels that follow their anchor, as the tiles of a layer do, count as one with it.
    if (cuts.empty() || cuts.back().after != training.anchors[id]) continue;
    const Node& node = graph.node(id);
    for (const ValueId input : node.inputs)
      last_read_at[graph.storage_of(input)] = std::ssize(cuts) - 1;
    for (const ValueId output : node.outputs) made_at[output] = std::ssize(cuts) - 1;
    const Effort effort = effort_of(graph, node, sizes);
    efforts.back().flops += effort.flops;
    efforts.back().bytes += effort.bytes;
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

void record_usage(const TrainingGraph& training, const std::vector<NodeId>& nodes, int block,
                  Chain& chain) {
  if (nodes.empty()) return;
  const Graph& graph = training.graph;
  const bool backward = is_backward(training.phases[nodes.front()]);
  const bool in_evaluation = training.phases[nodes.front()] == Phase::kEvaluation;
  for (const NodeId id : with_rebuilt(graph, chain.rebuilt, nodes)) {
    const Node& node = graph.node(id);
    for (const ValueId input : node.inputs) {
      const Value& storage = graph.value(graph.storage_of(input));
      if (in_evaluation && storage.role == Role::kInput) continue;
      Usage& read = chain.usage[graph.storage_of(input)];
      read.blocks.push_back(block);
      read.read_in_backward |=
          backward && (storage.producer == kNone || !chain.rebuilt[storage.producer]);
    }
    if (training.adds_to[id] != kNone) {
      chain.usage[graph.storage_of(training.adds_to[id])].blocks.push_back(block);
      continue;
    }
    for (const ValueId output : node.outputs) {
      chain.usage[output].in_evaluation = in_evaluation;
      if (chain.rebuilt[id]) continue;
      chain.usage[output].producer = block;
      chain.usage[output].is_gradient = backward;
    }
  }
}

// The counts are made from the inputs and weights alone, by nodes of their own.
void record_weights_of_counts(const Graph& graph, Chain& chain) {
  for (const NodeId id : chain.counting) {
    for (const ValueId input : graph.node(id).inputs) {
      const ValueId storage = graph.storage_of(input);
      if (graph.value(storage).role == Role::kWeight)
        chain.usage[storage].blocks.push_back(chain.size() - 1);
    }
  }
}

void mark_gradients(const TrainingGraph& training, std::vector<Usage>& usage) {
  const Graph& graph = training.graph;
  for (size_t i = 0; i < training.weights.size(); ++i) {
    usage[training.weights[i].value].has_gradient =
        training.drives[i].kind == Drive::Kind::kGradient;
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (training.phases[id] != Phase::kForward) continue;
    const bool inherits =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return usage[input].has_gradient; });
    for (const ValueId output : node.outputs)
      usage[output].has_gradient = inherits && is_float(graph.value(output).type.dtype);
  }
}

void sort_unique(std::vector<int>& blocks) {
  std::ranges::sort(blocks);
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
}

// Fills in a chain that has its cuts and knows what is rebuilt.
Chain with_blocks(const TrainingGraph& training, Chain chain) {
  chain.blocks.resize(chain.cuts.size() + 1);
  for (NodeId id = 0; id < training.graph.node_count(); ++id) {
    const Phase phase = training.phases[id];
    if (!has_kernel(training, id) || chain.rebuilt[id] || phase == Phase::kEvaluation) continue;
    if (phase == Phase::kCount) {
      chain.counting.push_back(id);
      continue;
    }
    Block& home = chain.blocks[std::ranges::lower_bound(chain.cuts, training.anchors[id]) -
                               chain.cuts.begin()];
    (is_backward(phase) ? home.backward : home.forward).push_back(id);
  }

  chain.usage.resize(training.graph.value_count());
  for (int block = 0; block < chain.size(); ++block) {
    record_usage(training, chain.blocks[block].forward, block, chain);
    record_usage(training, chain.blocks[block].backward, block, chain);
  }
  record_weights_of_counts(training.graph, chain);
  place_evaluation(training, chain);
  for (int block = 0; block < chain.size(); ++block)
    record_usage(training, chain.blocks[block].evaluation, block, chain);
  for (Usage& usage : chain.usage) sort_unique(usage.blocks);
  mark_gradients(training, chain.usage);
  return chain;
}

}  // namespace

Chain contract(const TrainingGraph& training, const Bindings& sizes, int stages) {
  Chain chain{.rebuilt = find_rebuilt(training, sizes)};
  const std::vector<Cut> every = all_cuts(training, chain.rebuilt, sizes);
  std::vector<Cut> cuts = thinned(cheap_cuts(every, 1.0 / std::max(8, stages)),
                                  std::max(most_blocks(every.size()), 2 * stages));
  if (std::ssize(cuts) + 1 < stages) cuts = every;

  for (const Cut& cut : cuts) chain.cuts.push_back(cut.after);
  return with_blocks(training, std::move(chain));
}

std::vector<NodeId> possible_cuts(const TrainingGraph& training, const Bindings& sizes) {
  std::vector<NodeId> ids;
  std::ranges::transform(all_cuts(training, find_rebuilt(training, sizes), sizes),
                         std::back_inserter(ids), &Cut::after);
  return ids;
}

Chain contract_at(const TrainingGraph& training, const Bindings& sizes, std::vector<NodeId> cuts) {
  return with_blocks(training, {.cuts = std::move(cuts), .rebuilt = find_rebuilt(training, sizes)});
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
