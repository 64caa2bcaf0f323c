#include <cmath>

#include "ir/error.h"
#include "ir/file/base64.h"
#include "ir/file/dim_text.h"
#include "ir/file/graph_file.h"
#include "ir/file/json_text.h"
#include "ir/file/words.h"
#include "ir/op.h"
#include "ir/overloaded.h"
#include "ir/results.h"

namespace pipefit {
namespace {

using json::each, json::list, json::list_of_lines, json::Object, json::Texts;

std::string size_json(const Dim& size) {
  return size.is_constant() ? size.text() : json::quoted(size.text());
}

std::string dimension_json(const Dimension& dimension) {
  if (!is_dimension_name(dimension.name)) {
    reject("a dimension cannot be called '{}'. Use letters, digits and underscores.",
           dimension.name);
  }
  Object object;
  object.add_text("name", dimension.name).add("smallest", dimension.smallest);
  return object.add("default", dimension.default_size).add("largest", dimension.largest).line();
}

std::string condition_json(const Condition& condition) {
  Object object;
  object.add("size", size_json(condition.size)).add_word("is", words::kConditions, condition.kind);
  if (!condition.origin.empty()) object.add_text("origin", condition.origin);
  return object.line();
}

Object source_object(const Value& value) {
  Object object;
  object.add_text("name", value.name).add_word("dtype", words::kDTypes, value.type.dtype);
  return object.add("shape", list(each(value.type.shape, size_json)));
}

std::string input_json(const Graph& graph, const Input& input) {
  Object object = source_object(graph.value(input.value));
  if (input.classes != 0) object.add("classes", input.classes);
  if (input.ignored) object.add("ignored", *input.ignored);
  if (input.padding != 0) object.add("padding", input.padding);
  if (input.fallback != Input::Fallback::kNothing) {
    object.add_word("fallback", words::kFallbacks, input.fallback).add_text("source", input.source);
  }
  return object.line();
}

std::string weight_json(const Graph& graph, const Weight& weight) {
  Object object = source_object(graph.value(weight.value));
  object.add_word("kind", words::kWeightKinds, weight.kind);
  object.add("trainable", weight.trainable ? "true" : "false");
  if (!weight.aliases.empty()) object.add("aliases", list(each(weight.aliases, json::quoted)));
  if (weight.increment != 0) object.add("increment", weight.increment);
  const Initializer& start = weight.initializer;
  object.add_word("start", words::kStarts, start.kind);
  if (start.kind == Initializer::Kind::kGiven) {
    object.add_text("data", to_base64(*start.given));
  } else if (start.kind != Initializer::Kind::kStored) {
    object.add("scale", json::number(start.scale));
  }
  return object.line();
}

std::string attributes_json(const Attributes& attributes) {
  const Overloaded write{[](double real) { return json::number(real); },
                         [](DType dtype) { return json::quoted(name_of(dtype)); },
                         [](const Shape& sizes) { return list(each(sizes, size_json)); }};
  Object object;
  for (const auto& [name, value] : attributes.all()) object.add(name, std::visit(write, value));
  return object.line();
}

// One of the two graphs. Its values are numbered from 0 in the order in which they are computed.
class GraphWriter {
 public:
  GraphWriter(const Graph& graph, const std::vector<ValueId>& results,
              const std::vector<LossTerm>& loss, const std::vector<ValueId>& outputs)
      : graph_(graph), numbers_(graph.value_count()) {
    const std::vector<bool> needed = graph.nodes_needed_for(results);
    Texts nodes;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (needed[id]) nodes.push_back(node_json(graph.node(id)));
    }
    const Texts terms = each(loss, [&](const LossTerm& term) { return term_json(term); });
    object.add("nodes", list_of_lines(nodes, "  ")).add("loss", list_of_lines(terms, "  "));
    if (!outputs.empty())
      object.add("outputs", list(each(outputs, [&](ValueId id) { return reference(id); })));
  }

  std::string reference(ValueId id) const {
    const Value& value = graph_.value(id);
    if (value.producer != kNone) return std::to_string(numbers_[id]);
    if (value.name == kRandomStateInput) return json::quoted(words::kRandom);
    return json::quoted(fmt::format(
        "{}{}", value.role == Role::kInput ? words::kInput : words::kWeight, value.name));
  }

  Object object;

 private:
  std::string node_json(const Node& node) {
    for (const ValueId output : node.outputs) numbers_[output] = count_++;
    const auto name = [&](ValueId id) { return reference(id); };
    Object line;
    line.add("out", list(each(node.outputs, name))).add_text("op", node.op->name);
    if (!node.inputs.empty()) line.add("in", list(each(node.inputs, name)));
    if (!node.attributes.all().empty()) line.add("with", attributes_json(node.attributes));
    if (!node.path.empty()) line.add_text("layer", node.path);
    return line.line();
  }

  std::string term_json(const LossTerm& term) const {
    Object line;
    line.add("sum", reference(term.sum));
    if (term.count != kNone) line.add("count", reference(term.count));
    if (term.weight != 1) line.add("weight", json::number(term.weight));
    if (term.offset != 0) line.add("offset", json::number(term.offset));
    if (term.least != LossTerm().least) line.add("least", json::number(term.least));
    return line.line();
  }

  const Graph& graph_;
  std::vector<int> numbers_;
  int count_ = 0;
};

std::string training_json(const Model& model) {
  GraphWriter writer(model.graph, training_results(model), model.loss, model.outputs);
  const Texts averages = each(model.averages, [&](const RunningAverage& average) {
    Object line;
    line.add("weight", writer.reference(average.weight)).add("sum", writer.reference(average.sum));
    return line.add("momentum", json::number(average.momentum)).line();
  });
  return writer.object.add("averages", list_of_lines(averages, "  ")).lines(" ");
}

std::string evaluation_json(const Model& model) {
  const Evaluation& evaluation = model.evaluation;
  GraphWriter writer(model.graph, evaluation_results(model), evaluation.loss, evaluation.outputs);
  if (evaluation.logits != kNone) {
    writer.object.add("logits", writer.reference(evaluation.logits));
    writer.object.add("targets", writer.reference(evaluation.targets));
  }
  return writer.object.lines(" ");
}

}  // namespace

std::string graph_json(const Model& model) {
  const auto input = [&](const Input& one) { return input_json(model.graph, one); };
  const auto weight = [&](const Weight& one) { return weight_json(model.graph, one); };
  Object file;
  file.add_text("format", words::kFormat).add("version", kGraphFileVersion);
  file.add_text("name", model.name);
  if (!model.mixing.empty()) file.add_text("mixing", model.mixing);
  file.add("dimensions", list_of_lines(each(model.dimensions, dimension_json), " "));
  file.add("conditions", list_of_lines(each(model.conditions, condition_json), " "));
  file.add("inputs", list_of_lines(each(model.inputs, input), " "));
  file.add("weights", list_of_lines(each(model.weights, weight), " "));
  file.add("training", training_json(model)).add("evaluation", evaluation_json(model));
  return file.lines("") + "\n";
}

}  // namespace pipefit
