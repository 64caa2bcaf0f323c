#include "ir/training/precision.h"

#include <algorithm>

#include "ir/op.h"

namespace pipefit {
namespace {

class Narrowing {
 public:
  explicit Narrowing(TrainingGraph& training)
      : training_(training),
        graph_(training.graph),
        uses_(graph_.value_count()),
        narrow_(graph_.value_count()) {}

  void run() {
    mark_products();
    for_each_kernel([&](NodeId id) { note_uses(graph_.node(id)); });
    for_each_kernel([&](NodeId id) { choose_results(id); });
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (narrow_[graph_.storage_of(id)]) graph_.set_dtype(id, training_.precision);
    }
  }

 private:
  // How a storage is read.
  struct Uses {
    bool as_factor = false, otherwise = false;
    bool on_host = false;  // Perhaps: a table may stay there, and its look-ups with it.
  };

  static bool looks_up(const Node& node) { return node.op->name.starts_with("embedding"); }

  template <class Visit>
  void for_each_kernel(Visit visit) const {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (training_.phases[id] != Phase::kUnused && !graph_.node(id).op->view) visit(id);
    }
  }

  // A gradient with no axis of examples is one micro-batch's part of a sum. Rounding it would make
  // the numbers depend on how the batch is cut.
  bool is_partial_sum(ValueId id) const {
    const Value& storage = graph_.value(graph_.storage_of(id));
    return training_.mixing.empty() && storage.producer != kNone &&
           is_backward(training_.phases[storage.producer]) &&
           std::ranges::none_of(storage.type.shape,
                                [](const Dim& n) { return n.depends_on(kBatch); });
  }

  // Other products compute such things as the angles of positions, which need all their bits.
  void mark_products() {
    std::vector<bool> learnt(graph_.value_count());
    for (const Weight& weight : training_.weights)
      learnt[weight.value] = weight.kind == Weight::Kind::kParameter;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      if (std::ranges::none_of(node.inputs, [&](ValueId input) -> bool { return learnt[input]; }))
        continue;
      for (const ValueId output : node.outputs) learnt[output] = true;
      if (node.op->factors > 0 && graph_.value(node.inputs[0]).type.dtype == DType::kFloat32 &&
          std::ranges::none_of(node.inputs, [&](ValueId input) { return is_partial_sum(input); }))
        graph_.attributes_of(id).set_dtype(kFactorType, training_.precision);
    }
  }

  void note_uses(const Node& node) {
    const size_t factors = node.attributes.has(kFactorType) ? node.op->factors : 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Uses& uses = uses_[graph_.storage_of(node.inputs[i])];
      (i < factors ? uses.as_factor : uses.otherwise) = true;
      uses.on_host |= looks_up(node);
    }
  }

  size_t rank_of(ValueId id) const { return graph_.value(id).type.shape.size(); }

  // Weights and statistics have no say. A square may overflow, and a gradient may be the sum of
  // very many parts.
  bool follows_halves(NodeId id) const {
    const Node& node = graph_.node(id);
    if (!node.op->follows || (node.op->name == "mul" && node.inputs[0] == node.inputs[1]) ||
        (node.op->name == "add" && is_backward(training_.phases[id]))) {
      return false;
    }
    bool any = false;
    for (const ValueId input : node.inputs) {
      const ValueId storage = graph_.storage_of(input);
      const Value& value = graph_.value(storage);
      if (!is_float(value.type.dtype) || value.role == Role::kWeight ||
          rank_of(input) != rank_of(node.outputs[0])) {
        continue;
      }
      if (!narrow_[storage]) return false;
      any = true;
    }
    return any;
  }

  // Results of a lower rank than the first are statistics.
  void choose_results(NodeId id) {
    const Node& node = graph_.node(id);
    if (training_.adds_to[id] != kNone || looks_up(node)) return;
    const bool rounds = training_.phases[id] != Phase::kWeightGradient &&
                        (node.attributes.has(kFactorType) || follows_halves(id));
    for (const ValueId output : node.outputs) {
      const Uses& uses = uses_[output];
      narrow_[output] = graph_.value(output).type.dtype == DType::kFloat32 && !uses.on_host &&
                        !training_.is_output(output) && !is_partial_sum(output) &&
                        ((rounds && rank_of(output) == rank_of(node.outputs[0])) ||
                         (uses.as_factor && !uses.otherwise));
    }
  }

  const TrainingGraph& training_;
  Graph& graph_;
  std::vector<Uses> uses_;
  std::vector<bool> narrow_;  // For each storage.
};

}  // namespace

void narrow(TrainingGraph& training) {
  if (is_half(training.precision)) Narrowing(training).run();
}

TrainingGraph widened(TrainingGraph training) {
  Graph& graph = training.graph;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (is_half(graph.value(id).type.dtype)) graph.set_dtype(id, DType::kFloat32);
  }
  return training;
}

}  // namespace pipefit
