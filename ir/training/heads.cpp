#include "ir/training/heads.h"

#include <span>

#include "ir/op.h"

namespace pipefit::training {
namespace {

// What is known of a value that comes from the columns of a product and still has them as an axis.
struct Wide {
  enum class Form { kPlain, kLogs, kWeightedLogs };  // Logs are the result of a log-softmax.

  int head = kNone;
  int axis = 0;
  Form form = Form::kPlain;
  double scale = 1;                       // Of logs.
  ValueId logs = kNone, factors = kNone;  // Of kWeightedLogs.

  explicit operator bool() const { return head != kNone; }
  bool are_logits() const { return form != Form::kWeightedLogs && scale == 1; }
};
using Form = Wide::Form;

// All but the evaluation's logits.
std::vector<ValueId> narrow_results(const TrainingGraph::Results& results) {
  std::vector<ValueId> all = {results.evaluation.targets};
  for (const auto* terms : {&results.loss, &results.evaluation.loss}) {
    for (const LossTerm& term : *terms) all.insert(all.end(), {term.sum, term.count});
  }
  for (const RunningAverage& average : results.averages) all.push_back(average.sum);
  std::erase(all, kNone);
  return all;
}

// Every product starts a head. Heads that meet in an element-wise op become one, and any use that
// is not understood spoils one.
class Finder {
 public:
  explicit Finder(const TrainingGraph& training)
      : graph_(training.graph), wide_(graph_.value_count()), read_(graph_.value_count()) {
    const std::vector<bool> needed = nodes_of_model(training);
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (needed[id]) visit(id);
    }
    for (const ValueId result : narrow_results(training.results)) use(result);
    const ValueId logits = training.results.evaluation.logits;
    if (logits == kNone || !wide_[logits]) return;
    if (has_classes_last(logits) && wide_[logits].are_logits()) {
      candidate_of(logits).head.predicts = true;
    } else {
      use(logits);
    }
  }

  std::vector<Head> heads() {
    std::vector<Head> found;
    const auto takes_softmax = [](const HeadEnd& end) { return end.kind != HeadEnd::Kind::kSum; };
    // A tile has no use for the second output of a cross-entropy.
    const auto gives_more = [&](const HeadEnd& end) {
      return end.kind == HeadEnd::Kind::kLoss && read_[graph_.node(end.node).outputs[1]];
    };
    for (Candidate& candidate : candidates_) {
      Head& head = candidate.head;
      if (candidate.spoiled || std::ranges::none_of(head.ends, takes_softmax) ||
          std::ranges::any_of(head.ends, gives_more)) {
        continue;
      }
      std::ranges::sort(head.nodes);
      found.push_back(std::move(head));
    }
    return found;
  }

 private:
  struct Candidate {
    Head head;
    bool spoiled = false;
    int merged_into = kNone;
  };

  const Shape& shape_of(ValueId id) const { return graph_.value(id).type.shape; }

  Candidate& candidate_of(ValueId id) {
    int& head = wide_[id].head;
    while (candidates_[head].merged_into != kNone) head = candidates_[head].merged_into;
    return candidates_[head];
  }

  bool has_classes_last(ValueId id) const {
    return wide_[id] && wide_[id].axis == std::ssize(shape_of(id)) - 1;
  }

  // By something that needs the whole value.
  void use(ValueId id) {
    read_[id] = true;
    if (wide_[id]) candidate_of(id).spoiled = true;
  }

  void merge(ValueId kept, ValueId other) {
    Candidate &into = candidate_of(kept), &from = candidate_of(other);
    if (&into == &from) return;
    std::ranges::copy(from.head.nodes, std::back_inserter(into.head.nodes));
    std::ranges::copy(from.head.ends, std::back_inserter(into.head.ends));
    std::ranges::copy(from.head.left_to_ends, std::back_inserter(into.head.left_to_ends));
    into.spoiled |= from.spoiled;
    from = {.merged_into = wide_[kept].head};
  }

  Wide left_to_ends(const Node& node, const Wide& output) {
    candidate_of(node.inputs[0])
        .head.left_to_ends.push_back(graph_.value(node.outputs[0]).producer);
    return output;
  }

  std::optional<Wide> through_elementwise(const Node& node) {
    const auto is_wide = [&](ValueId id) { return static_cast<bool>(wide_[id]); };
    const auto is_plain = [&](ValueId id) { return wide_[id].form == Form::kPlain; };
    const ValueId first = *std::ranges::find_if(node.inputs, is_wide);
    for (const ValueId input : node.inputs) {
      if (shape_of(input) != shape_of(first)) return std::nullopt;
      if (!is_wide(input)) continue;
      if (wide_[input].axis != wide_[first].axis) return std::nullopt;
      merge(first, input);
    }
    if (std::ranges::all_of(node.inputs, is_plain)) return wide_[first];
    if (node.op->name == "copy" && wide_[first].form == Form::kLogs) return wide_[first];
    if (node.op->name == "scale" && node.attributes.real("shift") == 0) {
      Wide scaled = wide_[first];
      scaled.scale *= node.attributes.real("factor");
      return left_to_ends(node, scaled);
    }
    if (node.op->name != "mul") return std::nullopt;
    ValueId logs = node.inputs[0], factors = node.inputs[1];
    if (is_plain(logs)) std::swap(logs, factors);
    if (wide_[logs].form != Form::kLogs || !is_plain(factors)) return std::nullopt;
    const Wide& of = wide_[logs];
    return Wide{of.head, of.axis, Form::kWeightedLogs, of.scale, logs, factors};
  }

  // The outputs of a node with a wide input, if they are wide too. The draws of dropout depend on
  // an element's place.
  std::optional<Wide> through(const Node& node) {
    if (node.op->works_along == along_no_axis && node.op->name != "dropout")
      return through_elementwise(node);
    Wide wide = wide_[node.inputs[0]];
    if (node.op->view && wide.form != Form::kWeightedLogs) {
      const std::optional<int> axis = axis_after_view(graph_, node, wide.axis);
      if (!axis) return std::nullopt;
      wide.axis = *axis;
      return wide;
    }
    if (node.op->name != "log_softmax" || wide.form != Form::kPlain ||
        !has_classes_last(node.inputs[0])) {
      return std::nullopt;
    }
    wide.form = Form::kLogs;
    return left_to_ends(node, wide);
  }

  std::optional<HeadEnd> as_end(NodeId id) const {
    using Kind = HeadEnd::Kind;
    const Node& node = graph_.node(id);
    const ValueId input = node.inputs[0];
    if (!has_classes_last(input) || !is_float(graph_.value(input).type.dtype)) return std::nullopt;
    const Wide& wide = wide_[input];
    if (node.op->name == "sum" && node.attributes.integer("end") == wide.axis + 1) {
      if (wide.form == Form::kPlain) return HeadEnd{Kind::kSum, id};
      if (wide.form == Form::kLogs) return HeadEnd{Kind::kSumOfLogs, id, wide.scale, input};
      return HeadEnd{Kind::kSumOfLogs, id, wide.scale, wide.logs, wide.factors};
    }
    if (node.op->name == "cross_entropy" && wide.are_logits()) return HeadEnd{Kind::kLoss, id};
    if (node.op->name == "gather" && wide.form == Form::kLogs &&
        node.attributes.integer("axis") == wide.axis && shape_of(node.inputs[1]).back() == 1) {
      return HeadEnd{Kind::kPick, id, wide.scale};
    }
    return std::nullopt;
  }

  void visit(NodeId id) {
    const Node& node = graph_.node(id);
    for (const ValueId input : node.inputs) read_[input] = true;
    if (std::ranges::any_of(node.inputs,
                            [&](ValueId input) { return wide_[input].head != kNone; })) {
      std::span<const ValueId> needed_whole;
      if (const std::optional<Wide> wide = through(node)) {
        for (const ValueId output : node.outputs) wide_[output] = *wide;
        candidate_of(node.outputs[0]).head.nodes.push_back(id);
      } else if (const std::optional<HeadEnd> end = as_end(id)) {
        Head& head = candidate_of(node.inputs[0]).head;
        head.nodes.push_back(id);
        head.ends.push_back(*end);
        needed_whole = std::span(node.inputs).subspan(1);
      } else {
        needed_whole = node.inputs;
      }
      for (const ValueId input : needed_whole) use(input);
    }
    if (node.op->name != "matmul") return;
    const Shape& shape = shape_of(node.outputs[0]);
    if (shape.size() != 2 || !shape[1].is_constant() || shape[1].constant() < 2) return;
    wide_[node.outputs[0]] = {.head = static_cast<int>(candidates_.size()), .axis = 1};
    candidates_.push_back({{.classes = shape[1].constant(), .nodes = {id}}});
  }

  const Graph& graph_;
  std::vector<Wide> wide_;  // For each value.
  std::vector<bool> read_;
  std::vector<Candidate> candidates_;
};

// For each value, whether it depends on the end of a head.
std::vector<bool> after_ends(const Graph& graph, const std::vector<Head>& heads) {
  std::vector<bool> after(graph.value_count());
  for (const Head& head : heads) {
    for (const HeadEnd& end : head.ends) after[graph.node(end.node).outputs[0]] = true;
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, [&](ValueId in) -> bool { return after[in]; })) continue;
    for (const ValueId output : node.outputs) after[output] = true;
  }
  return after;
}

}  // namespace

std::vector<bool> nodes_of_model(const TrainingGraph& training) {
  std::vector<ValueId> results = narrow_results(training.results);
  if (const ValueId logits = training.results.evaluation.logits; logits != kNone)
    results.push_back(logits);
  return training.graph.nodes_needed_for(results);
}

std::vector<Head> find_heads(const TrainingGraph& training) {
  if (!training.outputs.empty()) return {};
  const Graph& graph = training.graph;
  std::vector<Head> heads = Finder(training).heads();
  const std::vector<bool> after = after_ends(graph, heads);
  const auto waits_for_an_end = [&](NodeId id) {
    return std::ranges::any_of(graph.node(id).inputs,
                               [&](ValueId input) -> bool { return after[input]; });
  };
  std::erase_if(
      heads, [&](const Head& head) { return std::ranges::any_of(head.nodes, waits_for_an_end); });
  return heads;
}

std::optional<int> axis_after_view(const Graph& graph, const Node& view, int axis) {
  const std::span<const Dim> from = graph.value(view.inputs[0]).type.shape;
  const std::span<const Dim> to = graph.value(view.outputs[0]).type.shape;
  if (view.op->name == "permute") {
    const Extents axes = view.attributes.integers("axes");
    return std::ranges::find(axes, axis) - axes.begin();
  }
  if (view.op->name == "reshape") {
    const Dim outer = element_count(from.first(axis));
    for (int place = 0; place < std::ssize(to); ++place) {
      if (to[place] == from[axis] && element_count(to.first(place)) == outer) return place;
    }
    return std::nullopt;
  }
  const bool cut = view.attributes.has("axis") && view.attributes.integer("axis") == axis;
  return cut || to[axis] != from[axis] ? std::nullopt : std::optional(axis);
}

}  // namespace pipefit::training
