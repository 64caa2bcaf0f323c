// When each node runs, and where its result goes.

#include "ir/op.h"
#include "ir/training/draft.h"

namespace pipefit::training {

void cover_new_nodes(Draft& draft) {
  const Graph& graph = draft.training.graph;
  draft.training.phases.resize(graph.node_count(), Phase::kUnused);
  for (NodeId id = std::ssize(draft.training.anchors); id < graph.node_count(); ++id) {
    draft.training.anchors.push_back(id < draft.model.graph.node_count() ? id
                                                                         : graph.node(id).origin);
  }
}

// From the last node to the first, so that a node's readers already have their phases.
void assign_phases(Draft& draft, NodeId first_backward) {
  const Graph& graph = draft.training.graph;
  const NodeId first_count = draft.model.graph.node_count();
  std::vector<Phase>& phases = draft.training.phases;
  cover_new_nodes(draft);

  const std::vector<bool> uses_data = graph.values_depending_on(Role::kInput);
  const auto read = [&](ValueId value, Phase reader, NodeId reader_anchor) {
    const NodeId id = graph.value(value).producer;
    if (id == kNone) return;
    if (id < first_backward) {
      phases[id] = id < first_count ? Phase::kForward : Phase::kCount;
    } else if (phases[id] != Phase::kInputGradient) {
      const bool passed_on = reader_anchor != draft.training.anchors[id] &&
                             uses_data[graph.node(reader_anchor).outputs[0]];
      phases[id] = passed_on ? Phase::kInputGradient : reader;
    }
  };
  for (const Contribution& part : draft.contributions) phases[part.node] = part.phase;
  for (const ValueId output : draft.training.outputs) read(output, Phase::kForward, kNone);
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (phases[id] == Phase::kUnused) continue;
    for (const ValueId input : graph.node(id).inputs)
      read(input, phases[id], draft.training.anchors[id]);
  }
}

// Where nothing else reads a part, the node that computes it adds it to the total, and the part
// needs no memory.
void accumulate_in_producers(Draft& draft) {
  const Graph& graph = draft.training.graph;
  std::vector<int> readers(graph.value_count());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (draft.training.phases[id] == Phase::kUnused || graph.node(id).op->view) continue;
    for (const ValueId input : graph.node(id).inputs) ++readers[graph.storage_of(input)];
  }
  for (const ValueId output : draft.training.outputs) ++readers[output];

  draft.training.adds_to.assign(graph.node_count(), kNone);
  for (const Contribution& contribution : draft.contributions) {
    const Value& part = graph.value(graph.node(contribution.node).inputs[0]);
    const Value& storage = graph.value(part.layout.storage);
    const bool direct = storage.producer != kNone && readers[part.layout.storage] == 1 &&
                        graph.node(storage.producer).op->accumulates && part.is_dense() &&
                        element_count(part.type.shape) == element_count(storage.type.shape);
    draft.training.adds_to[direct ? storage.producer : contribution.node] = contribution.total;
    if (direct) draft.training.phases[contribution.node] = Phase::kUnused;
  }
}

}  // namespace pipefit::training
