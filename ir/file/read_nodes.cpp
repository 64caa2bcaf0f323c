#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/file/reading.h"
#include "ir/op.h"
#include "ir/text.h"

namespace pipefit::reading {
namespace {

// One of the two graphs, whose values are numbered apart.
class GraphReader {
 public:
  GraphReader(const Field& graph, Reader& reader)
      : reader_(reader), graph_(reader.model.graph), builder_(graph_) {
    for (const Weight& weight : reader.model.weights) {
      if (weight.trainable) trained_.insert(weight.value);
      if (weight.increment != 0) counters_.insert(weight.value);
    }
    constexpr int64_t kMostNodes = 500'000;
    const std::vector<Field> nodes = graph["nodes"].items();
    if (std::ssize(nodes) > kMostNodes)
      graph["nodes"].refuse(fmt::format("a graph has at most {}", counted(kMostNodes, "node")));
    for (const Field& node : nodes) read_node(node);
  }

  ValueId value(const Field& field) {
    if (!field.is_text()) {
      const auto found = numbered_.find(field.integer(0));
      if (found != numbered_.end()) return found->second;
      field.refuse(fmt::format("no earlier node computes value {}", field.integer()));
    }
    const std::string name = field.text();
    if (name == words::kRandom) return builder_.random_state().id();
    const auto found = reader_.sources.find(name);
    if (found == reader_.sources.end()) {
      field.refuse(fmt::format("{} is not among the inputs and weights", json::excerpt(name)));
    }
    if (counters_.contains(found->second)) field.refuse("a counter of steps cannot be read");
    return found->second;
  }

  const TensorType& type_of(ValueId id) const { return graph_.value(id).type; }

  std::vector<LossTerm> loss(const Field& terms) {
    std::vector<LossTerm> loss;
    for (const Field& entry : terms.items()) {
      entry.allow_only({"sum", "count", "weight", "offset", "least"});
      LossTerm term{.sum = float_scalar(entry["sum"])};
      if (const auto count = entry.find("count")) {
        term.count = float_scalar(*count);
        if (trained_.contains(term.count)) count->refuse("it depends on weights that are trained");
      } else if (entry.find("offset") || entry.find("least")) {
        entry.refuse("\"offset\" and \"least\" need a \"count\"");
      }
      if (const auto weight = entry.find("weight")) term.weight = finite(*weight);
      if (const auto offset = entry.find("offset")) term.offset = finite(*offset);
      if (const auto least = entry.find("least")) term.least = finite(*least);
      loss.push_back(term);
    }
    return loss;
  }

  std::vector<ValueId> outputs(const Field& graph) {
    std::vector<ValueId> all;
    for (const Field& output : graph.items_of("outputs")) all.push_back(value(output));
    return all;
  }

 private:
  static double finite(const Field& field) {
    if (!std::isfinite(field.real())) field.refuse("it must be finite");
    return field.real();
  }

  ValueId float_scalar(const Field& field) {
    const ValueId id = value(field);
    if (!is_float(type_of(id).dtype) || !type_of(id).shape.empty()) {
      field.refuse(fmt::format("it must be a float scalar, but is {}", type_of(id).text()));
    }
    return id;
  }

  static const Op* op_named(const Field& field) {
    const std::string name = field.text();
    const auto found = std::ranges::lower_bound(all_ops(), name, {}, &Op::name);
    if (found != all_ops().end() && found->name == name) return &*found;
    field.refuse(
        fmt::format("there is no op {}. The model needs a newer pipefit.", json::excerpt(name)));
  }

  Attributes::Value attribute(const std::string& name, const Field& field) {
    if (field.is_list()) {
      Shape sizes = reader_.sizes.shape(field);
      if (name == "shape") at(field, [&] { reader_.sizes.check({DType::kBool, sizes}); });
      return sizes;
    }
    const auto dtype = std::ranges::find(words::kDTypes, field.is_text() ? field.text() : "");
    if (dtype == words::kDTypes.end()) return field.real();
    return static_cast<DType>(dtype - words::kDTypes.begin());
  }

  void read_node(const Field& entry) {
    entry.allow_only({"out", "op", "in", "with", "layer"});
    Node node{.op = op_named(entry["op"])};
    for (const Field& input : entry.items_of("in")) node.inputs.push_back(value(input));
    if (const auto attributes = entry.find("with")) {
      for (const auto& [name, field] : attributes->members()) {
        node.attributes.set(name, attribute(name, field));
      }
    }
    if (const auto layer = entry.find("layer")) node.path = layer->text();
    const Node& added = *at(entry, [&] {
      const Node& checked = graph_.add_node(std::move(node));
      for (const ValueId output : checked.outputs) reader_.sizes.check(type_of(output));
      check_kernel_attributes(graph_, checked);
      return &checked;
    });

    const std::vector<Field> outputs = entry["out"].items();
    if (outputs.size() != added.outputs.size()) {
      entry["out"].refuse(fmt::format("this {} gives {} values, not {}", added.op->name,
                                      added.outputs.size(), outputs.size()));
    }
    const bool trained =
        std::ranges::any_of(added.inputs, [&](ValueId id) { return trained_.contains(id); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId id = added.outputs[i];
      if (!numbered_.emplace(outputs[i].integer(0), id).second) {
        outputs[i].refuse(fmt::format("value {} is computed twice", outputs[i].integer()));
      }
      if (trained && is_float(type_of(id).dtype)) trained_.insert(id);
    }
  }

  Reader& reader_;
  Graph& graph_;
  Builder builder_;
  std::unordered_map<int64_t, ValueId> numbered_;
  std::unordered_set<ValueId> trained_;  // The values through which a gradient could flow.
  std::unordered_set<ValueId> counters_;
};

}  // namespace

void read_training(const Field& graph, Reader& reader) {
  graph.allow_only({"nodes", "loss", "outputs", "averages"});
  Model& model = reader.model;
  GraphReader nodes(graph, reader);
  model.loss = nodes.loss(graph["loss"]);
  model.outputs = nodes.outputs(graph);
  if (model.loss.empty() == model.outputs.empty())
    graph["loss"].refuse("a model needs a loss, or else outputs");

  std::unordered_set<ValueId> free;
  for (const Weight& weight : model.weights) {
    if (!weight.trainable && weight.kind != Weight::Kind::kConstant) free.insert(weight.value);
  }
  for (const Field& entry : graph.items_of("averages")) {
    entry.allow_only({"weight", "sum", "momentum"});
    const RunningAverage average{nodes.value(entry["weight"]), nodes.value(entry["sum"]),
                                 entry["momentum"].real()};
    const TensorType &kept = nodes.type_of(average.weight), &sum = nodes.type_of(average.sum);
    if (free.erase(average.weight) == 0) {
      entry["weight"].refuse("it must be a buffer that follows nothing else");
    }
    if (!is_float(kept.dtype) || !is_float(sum.dtype) || kept.shape != sum.shape) {
      entry.refuse(fmt::format("{} cannot follow {}", kept.text(), sum.text()));
    }
    if (!std::isfinite(average.momentum)) entry["momentum"].refuse("it must be finite");
    model.averages.push_back(average);
  }
}

void read_evaluation(const Field& graph, Reader& reader) {
  graph.allow_only({"nodes", "loss", "outputs", "logits", "targets"});
  Evaluation& evaluation = reader.model.evaluation;
  GraphReader nodes(graph, reader);
  evaluation.loss = nodes.loss(graph["loss"]);
  evaluation.outputs = nodes.outputs(graph);
  if (reader.model.outputs.empty() ? !evaluation.outputs.empty() : !evaluation.loss.empty())
    graph["loss"].refuse("training and evaluation must both have a loss, or both have outputs");
  if (!graph.find("logits") && !graph.find("targets")) return;
  evaluation.logits = nodes.value(graph["logits"]);
  evaluation.targets = nodes.value(graph["targets"]);
  const TensorType& logits = nodes.type_of(evaluation.logits);
  const TensorType& targets = nodes.type_of(evaluation.targets);
  if (!is_float(logits.dtype) || logits.shape.empty() ||
      targets != TensorType{DType::kInt64, {logits.shape.begin(), logits.shape.end() - 1}}) {
    graph["logits"].refuse(fmt::format(
        "float [..., classes] must go with int64 targets [...], but these are {} and {}",
        logits.text(), targets.text()));
  }
}

}  // namespace pipefit::reading
