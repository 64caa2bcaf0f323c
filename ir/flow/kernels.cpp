// The rules for ops that compute.

#include <algorithm>

#include "ir/dim_division.h"
#include "ir/flow/rules.h"
#include "ir/op.h"

namespace pipefit::flow {
namespace {

using Kind = Flow::Kind;

bool draws(const Step& step) {
  return step.node.attributes.has("stream") && step.node.attributes.real("rate") != 0;
}

Flow size_as_number(const Attributes& attributes) {
  if (!has_batch(attributes)) return {};
  if (batch_axis({attributes.dim("size")})) return {Kind::kTotal};
  Flow flow = mixed(kUsesSize);
  flow.of_totals = true;
  return flow;
}

Flow through_sum(const Step& step) {
  Flow flow = *step.inputs[0];
  if (!flow.has_examples()) return flow;
  if (step.op() == "sum_squares") return {Kind::kTotal};
  const int64_t begin = step.node.attributes.integer("begin");
  const int64_t end = step.node.attributes.integer("end");
  if (flow.examples.axis >= end) {
    flow.examples.axis -= static_cast<int>(end - begin);
    return flow;
  }
  return flow.examples.axis < begin ? flow : Flow{Kind::kTotal};
}

// The mask is drawn for the examples that the attributes say there are.
Flow through_dropout(const Step& step) {
  const Flow& x = *step.inputs[0];
  const Dim& examples = step.node.attributes.dim("examples");
  if (!x.has_examples()) return examples == 0 ? Flow{} : mixed(kDraws);
  const Shape& shape = step.input_shape(0);
  const int axis = x.examples.axis;
  if (element_count(shape) == 0) return x;
  const auto inner = exact_quotient(step.node.attributes.dim("inner"),
                                    element_count(std::span(shape).subspan(axis + 1)));
  if (examples != Dim::symbol(kBatch) || !inner || inner->depends_on(kBatch)) return mixed(kDraws);
  const auto outer = exact_quotient(shape[axis], examples * *inner);
  if (!outer) return mixed(kDraws);
  return agreement({Kind::kPerExample, {axis, *outer, *inner}}, x, shape[axis])
      .value_or(mixed(kDraws));
}

// A group must lie within one example, or be the rows of one norm group of them.
Flow through_batch_norm(const Step& step, size_t output) {
  const Flow& x = *step.inputs[0];
  const Dim& group = step.node.attributes.dim("group");
  if (!x.has_examples()) return group.depends_on(kBatch) ? mixed(kUsesSize) : Flow{};
  const ExampleAxis at = placed(x, step.input_shape(0));
  const bool by_norm_groups = at.outer == 1 && group == at.inner * Dim::symbol(kNormGroup);
  if (at.axis != 0 || !(by_norm_groups || exact_quotient(at.inner, group))) return mixed(kAlong);
  return output == 0 ? Flow{Kind::kPerExample, at} : Flow{Kind::kGroups};
}

// Whether the kernel treats the examples in that input otherwise than one by one.
bool works_along_examples(const Step& step, size_t input) {
  Signature signature{.attributes = step.node.attributes};
  for (const ValueId id : step.node.inputs) signature.inputs.push_back(step.graph.value(id).type);
  return step.node.op->works_along(signature, {input, step.inputs[input]->examples.axis});
}

// An op may be told the shape of its result, but nothing else about the batch.
bool is_told_the_batch(const Step& step) {
  return std::ranges::any_of(step.node.attributes.all(), [&](const auto& attribute) {
    const Shape* sizes = std::get_if<Shape>(&attribute.second);
    return sizes && has_batch(*sizes) && *sizes != step.output_shape(0);
  });
}

Flow through_other_kernel(const Step& step, size_t output) {
  if (is_told_the_batch(step)) return mixed(kUsesSize);
  const Shape& shape = step.output_shape(output);
  std::optional<Flow> all;
  Dim size;
  bool along = false;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Flow& input = *step.inputs[i];
    if (!input.has_examples()) continue;
    along = along || works_along_examples(step, i);
    const Dim& own_size = step.input_shape(i)[input.examples.axis];
    if (all && own_size != size) return mixed(kPairs);
    size = own_size;
    all = all ? agreement(*all, input, size) : input;
    if (!all) return mixed(kMisaligned);
  }
  if (draws(step)) {
    // Every op but dropout takes the places on its first axis for the examples.
    if (!all || all->examples.axis != 0 || size != Dim::symbol(kBatch)) return mixed(kDraws);
    all->kind = Kind::kPerExample;
  }
  if (!all) return {};
  if (along) {
    const bool sums = step.op() == "matmul" && step.inputs.size() == 2 && !has_batch(shape);
    return sums ? Flow{Kind::kTotal} : mixed(kAlong);
  }
  const std::optional<int> axis = batch_axis(shape);
  if (!axis || shape[*axis] != size) return mixed(has_batch(shape) ? kPairs : kAlong);
  all->examples.axis = *axis;
  return *all;
}

}  // namespace

Flow through_kernel(const Step& step, size_t output) {
  const Attributes& attributes = step.node.attributes;
  const std::string_view op = step.op();
  if (op == "fill") {
    Flow flow = constant_along_batch(step.output_shape(0));
    flow.zero = flow.kind == Kind::kShared && attributes.real("value") == 0;
    return flow;
  }
  if (op == "iota") return has_batch(attributes) ? mixed(kNumbers) : Flow{};
  if (op == "size") return size_as_number(attributes);
  if (op == "sum" || op == "sum_squares") return through_sum(step);
  if (op == "dropout") return through_dropout(step);
  if (op == "batch_norm") return through_batch_norm(step, output);
  if (is_linear_map(step.graph, step.node) && op != "scale") return *step.inputs[0];
  return through_other_kernel(step, output);
}

bool is_linear_map(const Graph& graph, const Node& node) {
  const std::string_view op = node.op->name;
  if (op == "cast") return is_float(graph.value(node.outputs[0]).type.dtype);
  if (op == "scale") return node.attributes.real("shift") == 0;
  return node.op->view || op == "copy" || op == "sum";
}

}  // namespace pipefit::flow
