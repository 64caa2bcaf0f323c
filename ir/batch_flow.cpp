#include "ir/batch_flow.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/flow/rules.h"
#include "ir/op.h"

namespace pipefit {
namespace {

using namespace flow;
using Kind = Flow::Kind;

Flow of_source(const Value& source) {
  const Shape& shape = source.type.shape;
  if (source.name == kRandomStateInput) return mixed(kDraws);
  if (!has_batch(shape)) return {};
  const bool one_each =
      source.role == Role::kInput && batch_axis(shape) == 0 && shape[0] == Dim::symbol(kBatch);
  return one_each ? Flow{Kind::kPerExample} : mixed(kUsesSize);
}

// The random state holds the place of the micro-batch. A draw uses that only to number examples.
bool is_keyed_by_example(const Step& step) {
  return step.node.attributes.has("stream") && !step.inputs.empty() &&
         step.graph.value(step.node.inputs.back()).name == kRandomStateInput &&
         (step.op() == "dropout" || step.op().starts_with("attention"));
}

// Whether a node that reads totals and shared values gives a total.
bool keeps_totals(const Step& step) {
  if (has_batch(step.node.attributes)) return false;
  if (is_linear_map(step.graph, step.node)) return true;
  const std::string_view op = step.op();
  const auto shared = [&](size_t i) { return step.inputs[i]->kind == Kind::kShared; };
  if (op == "add" || op == "sub" || op == "concat") {
    return std::ranges::all_of(step.inputs, &Flow::adds_up);
  }
  if (op == "mul" || op == "matmul") return step.inputs.size() == 2 && (shared(0) || shared(1));
  if (op == "where") return shared(0) && step.inputs[1]->adds_up() && step.inputs[2]->adds_up();
  return op == "div" && shared(1);
}

// The statistics of a batch norm may only be totalled over the groups that they were taken of.
Flow after_groups(const Step& step) {
  if (step.op() != "group_total") return mixed(kAlong);
  const Node& norm = step.graph.node(step.graph.value(step.node.inputs[0]).producer);
  const Attributes& attributes = step.node.attributes;
  const bool same = attributes.dim("group") == norm.attributes.dim("group") &&
                    attributes.dim("examples") == step.graph.value(norm.inputs[0]).type.shape[0] &&
                    !attributes.dim("pixels").depends_on(kBatch);
  return same ? Flow{Kind::kTotal} : mixed(kAlong);
}

Flow of_output(const Step& step, size_t output) {
  const Flow* earliest = nullptr;
  const Flow* of_totals = nullptr;
  bool totals = false, examples = false, groups = false;
  for (const Flow* input : step.inputs) {
    if (input->kind == Kind::kMixed) {
      const Flow*& kept = input->of_totals ? of_totals : earliest;
      if (!kept || input->origin < kept->origin) kept = input;
    }
    totals = totals || input->kind == Kind::kTotal;
    groups = groups || input->kind == Kind::kGroups;
    examples = examples || input->has_examples();
  }
  if (earliest) return *earliest;
  if (groups) return after_groups(step);
  if (totals || of_totals) {
    if (examples || has_batch(step.output_shape(output))) return mixed(kSpreads);
    if (of_totals) return *of_totals;
    if (keeps_totals(step)) return {Kind::kTotal};
    Flow flow = mixed(kNotLinear);
    flow.of_totals = true;
    return flow;
  }
  if (step.node.op->view) return through_view(step, output);
  return step.op() == "concat" ? through_concat(step) : through_kernel(step, output);
}

// Whatever a rule says, only a value with examples may have the batch in its shape, on their axis.
Flow checked(Flow flow, const Shape& shape, ValueId id) {
  if (flow.has_examples()) {
    if (batch_axis(shape) != flow.examples.axis) flow = mixed(kPairs);
  } else if ((flow.kind == Kind::kShared || flow.kind == Kind::kTotal) && has_batch(shape)) {
    flow = mixed(kUsesSize);
  }
  if (flow.kind == Kind::kMixed && flow.origin == kNone) flow.origin = id;
  return flow;
}

}  // namespace

const Flow& BatchFlow::of(ValueId value) {
  const Flow shared;
  for (auto id = static_cast<ValueId>(flows_.size()); id <= value; ++id) {
    const Value& current = graph_.value(id);
    Flow flow;
    if (current.producer == kNone) {
      flow = of_source(current);
    } else {
      Step step{graph_, graph_.node(current.producer)};
      for (const ValueId input : step.node.inputs) step.inputs.push_back(&flows_[input]);
      if (is_keyed_by_example(step)) step.inputs.back() = &shared;
      flow = of_output(step, id - step.node.outputs[0]);
    }
    flows_.push_back(checked(std::move(flow), current.type.shape, id));
  }
  return flows_.at(value);
}

std::optional<ExampleAxis> BatchFlow::examples_in(ValueId value) {
  const Flow& flow = of(value);
  if (!flow.has_examples()) return std::nullopt;
  return placed(flow, graph_.value(value).type.shape);
}

std::string BatchFlow::mixing_in(ValueId value) {
  const Flow& flow = of(value);
  return flow.kind == Kind::kMixed ? blame(graph_, flow.origin, flow.reason) : "";
}

std::string blame(const Graph& graph, ValueId value, std::string_view reason) {
  const Value& blamed = graph.value(value);
  if (blamed.producer == kNone) return fmt::format("`{}` {}", blamed.name, reason);
  const Node& node = graph.node(blamed.producer);
  if (node.path.empty()) return fmt::format("the model ({}) {}", node.op->name, reason);
  return fmt::format("`{}` ({}) {}", node.path, node.op->name, reason);
}

}  // namespace pipefit
