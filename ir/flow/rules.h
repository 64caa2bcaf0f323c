#pragma once

// The rules of BatchFlow for single nodes.

#include <span>
#include <vector>

#include "ir/batch_flow.h"
#include "ir/op.h"

namespace pipefit::flow {

// What a node does that mixes examples, in words that follow its name.
inline constexpr std::string_view kPairs = "compares examples with one another";
inline constexpr std::string_view kAlong = "works across the examples of the batch";
inline constexpr std::string_view kPicks = "picks examples by their place in the batch";
inline constexpr std::string_view kNumbers = "numbers the examples of the batch";
inline constexpr std::string_view kCuts = "regroups elements across examples";
inline constexpr std::string_view kMisaligned = "combines elements of different examples";
inline constexpr std::string_view kUsesSize = "depends on the size of the batch";
inline constexpr std::string_view kSpreads = "gives each example a value of the whole batch";
inline constexpr std::string_view kNotLinear = "is not linear in a sum over the batch";
inline constexpr std::string_view kDraws = "draws random numbers by place in the batch";

// A node, with the flows of its inputs.
struct Step {
  const Graph& graph;
  const Node& node;
  std::vector<const Flow*> inputs;

  std::string_view op() const { return node.op->name; }
  const Shape& input_shape(size_t i) const { return graph.value(node.inputs[i]).type.shape; }
  const Shape& output_shape(size_t i) const { return graph.value(node.outputs[i]).type.shape; }
};

// The caller fills in the origin.
inline Flow mixed(std::string_view reason) {
  return {.kind = Flow::Kind::kMixed, .reason = reason};
}

// These give the flow of one output, for inputs that are all shared, uniform or per example.
Flow through_view(const Step& step, size_t output);
Flow through_concat(const Step& step);
Flow through_kernel(const Step& step, size_t output);

// Whether the node has one input and is linear in it.
bool is_linear_map(const Graph& graph, const Node& node);

// The one axis whose size depends on the batch, if that size is a multiple of the batch.
std::optional<int> batch_axis(const Shape& shape);
bool has_batch(std::span<const Dim> shape);
bool has_batch(const Attributes& attributes);

// The flow of a value that is the same all along its batch axis, or shared if it has none.
Flow constant_along_batch(const Shape& shape);

// Where the examples are in a value that has them: see BatchFlow::examples_in.
ExampleAxis placed(const Flow& flow, const Shape& shape);

// A flow that holds for both of two axes of that size, on the axis of `a`, if there is one.
std::optional<Flow> agreement(const Flow& a, const Flow& b, const Dim& size);

}  // namespace pipefit::flow
