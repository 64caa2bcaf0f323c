#include "ir/dim_division.h"
#include "ir/file/reading.h"
#include "ir/op.h"
#include "ir/ops/matmul.h"

namespace pipefit::reading {
namespace {

// Kernels walk x as [outer, examples, inner].
void check_dropout(const Shape& shape, const Attributes& attributes) {
  const Dim count = element_count(shape);
  const Dim &examples = attributes.dim("examples"), &inner = attributes.dim("inner");
  const auto is_negative = [](const Dim& size) {
    return size.is_constant() && size.constant() < 0;
  };
  const bool fits = examples == 0 || count == 0
                        ? inner == count || count == 0
                        : !is_negative(examples) && !is_negative(inner) &&
                              exact_quotient(count, examples * inner).has_value();
  if (!fits) {
    reject("dropout cannot see {} as {} examples of {}", text_of(shape), examples.text(),
           inner.text());
  }
}

}  // namespace

void check_kernel_attributes(const Graph& graph, const Node& node) {
  if (node.op->name.ends_with("_update")) reject("a model cannot hold an optimizer's step");
  const Attributes& attributes = node.attributes;
  if (node.op->name == "fused" || attributes.has(kFactorType) || attributes.has(kPanels))
    reject("only the planner may add fused ops, '{}' and '{}'", kFactorType, kPanels);
  const Op::Settings& settings = node.op->settings;
  for (const std::string_view name : settings.reals) attributes.real(name);
  for (const std::string_view name : settings.sizes) attributes.dim(name);
  for (const std::string_view name : settings.integers) attributes.integer(name);
  if (node.op->name == "dropout") check_dropout(graph.value(node.inputs[0]).type.shape, attributes);
}

}  // namespace pipefit::reading
