#include "ir/training/tiles.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "ir/op.h"
#include "ir/training/precision.h"
#include "ir/training/tiled_head.h"

namespace pipefit {
namespace {

using training::Head;
using training::TiledHead;

// The model of a training graph, made again with its heads in tiles.
class TiledModel {
 public:
  TiledModel(const TrainingGraph& original, const std::vector<Head>& heads, int tiles)
      : original_(original), renamed_(original.graph.value_count(), kNone) {
    for (ValueId id = 0; id < original.graph.value_count(); ++id) {
      const Value& value = original.graph.value(id);
      if (value.role == Role::kInput || value.role == Role::kWeight)
        renamed_[id] = model_.graph.add_source(value.role, value.name, value.type);
    }
    add_nodes(heads, tiles);
    add_results();
  }

  const Model& model() const { return model_; }
  const std::deque<TiledHead>& heads() const { return heads_; }

 private:
  // A head takes the place of its last node. What reads one of its earlier ends waits until then.
  void add_nodes(const std::vector<Head>& heads, int tiles) {
    const Graph& graph = original_.graph;
    std::vector<const Head*> head_of(graph.node_count());
    for (const Head& head : heads) {
      for (const NodeId id : head.nodes) head_of[id] = &head;
    }
    const std::vector<bool> needed = training::nodes_of_model(original_);
    std::vector<NodeId> place(graph.node_count());
    std::multimap<NodeId, NodeId> waiting;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (!needed[id]) continue;
      place[id] = head_of[id] ? head_of[id]->nodes.back() : id;
      if (!head_of[id]) {
        for (const ValueId input : graph.node(id).inputs) {
          const NodeId producer = graph.value(input).producer;
          if (producer != kNone) place[id] = std::max(place[id], place[producer]);
        }
        waiting.emplace(place[id], id);
      } else if (place[id] == id) {
        heads_.emplace_back(original_, *head_of[id], tiles, builder_, renamed_);
      }
      for (; !waiting.empty() && waiting.begin()->first == id; waiting.erase(waiting.begin()))
        add_node(graph.node(waiting.begin()->second));
    }
  }

  void add_node(const Node& node) {
    const Builder::Scope scope(builder_, {node.path});
    Tensors inputs;
    for (const ValueId input : node.inputs) inputs.push_back(builder_.tensor(renamed_[input]));
    const Tensors outputs = builder_.apply(node.op->name, inputs, node.attributes);
    for (size_t i = 0; i < outputs.size(); ++i) renamed_[node.outputs[i]] = outputs[i].id();
  }

  void add_results() {
    const auto rename = [&](auto&... ids) { ((ids = ids == kNone ? kNone : renamed_[ids]), ...); };
    model_.weights = original_.weights;
    model_.loss = original_.results.loss;
    model_.averages = original_.results.averages;
    model_.evaluation = original_.results.evaluation;
    model_.mixing = original_.mixing;
    for (Weight& weight : model_.weights) rename(weight.value);
    for (LossTerm& term : model_.loss) rename(term.sum, term.count);
    for (RunningAverage& average : model_.averages) rename(average.weight, average.sum);
    for (LossTerm& term : model_.evaluation.loss) rename(term.sum, term.count);
    rename(model_.evaluation.logits, model_.evaluation.targets);
  }

  const TrainingGraph& original_;
  std::vector<ValueId> renamed_;
  Model model_;
  Builder builder_{model_.graph};
  std::deque<TiledHead> heads_;
};

}  // namespace

int64_t tileable_classes(const TrainingGraph& training) {
  int64_t most = 0;
  for (const Head& head : training::find_heads(training)) most = std::max(most, head.classes);
  return most;
}

int64_t tile_width(int64_t classes, int tiles) {
  // Wide tiles are whole multiples of this, so that their rows stay aligned for vector loads.
  constexpr int64_t kClassMultiple = 64;
  const int64_t width = ceil_div(classes, tiles);
  return width < 8 * kClassMultiple ? width : round_up(width, kClassMultiple);
}

TrainingGraph with_tiles(const TrainingGraph& training, int tiles) {
  const std::optional<TrainingGraph> wide =
      is_half(training.precision) ? std::optional(widened(training)) : std::nullopt;
  const TrainingGraph& original = wide ? *wide : training;
  std::vector<Head> heads = training::find_heads(original);
  if (tiles < 2 || heads.empty()) return training;
  const int64_t widest = std::ranges::max_element(heads, {}, &Head::classes)->classes;
  std::erase_if(heads, [&](const Head& head) { return head.classes * tiles < widest; });
  const TiledModel tiled(original, heads, tiles);

  training::Draft draft(tiled.model(), training.precision);
  std::vector<NodeId>& anchors = draft.training.anchors;
  anchors.resize(tiled.model().graph.node_count());
  std::iota(anchors.begin(), anchors.end(), 0);
  for (const TiledHead& head : tiled.heads()) {
    std::fill(anchors.begin() + head.begin(), anchors.begin() + head.end(), head.anchor());
    draft.detours.push_back({head.begin(), head.end(), [&draft, &head](Backpropagation& pass) {
                               head.differentiate(draft, pass);
                             }});
  }
  if (const auto head = std::ranges::find_if(heads, &Head::predicts); head != heads.end())
    draft.predicted_classes = head->classes;

  if (training.trains()) add_training(draft);
  if (!training.tallies.empty())
    add_evaluation(draft, training.trains() ? Phase::kEvaluation : Phase::kForward);
  accumulate_in_producers(draft);
  narrow(draft.training);
  draft.training.conditions = training.conditions;
  draft.training.uses_norm_groups = training.uses_norm_groups;
  return std::move(draft.training);
}

}  // namespace pipefit
