#include <algorithm>

#include "ir/dim_division.h"
#include "ir/flow/rules.h"

namespace pipefit::flow {
namespace {

std::optional<Dim> multiple_of_both(const Dim& a, const Dim& b) {
  if (exact_quotient(a, b)) return a;
  if (exact_quotient(b, a)) return b;
  return std::nullopt;
}

}  // namespace

bool has_batch(std::span<const Dim> shape) {
  return std::ranges::any_of(shape, [](const Dim& size) { return size.depends_on(kBatch); });
}

bool has_batch(const Attributes& attributes) {
  return std::ranges::any_of(attributes.all(), [](const auto& attribute) {
    const Shape* sizes = std::get_if<Shape>(&attribute.second);
    return sizes && has_batch(*sizes);
  });
}

std::optional<int> batch_axis(const Shape& shape) {
  std::optional<int> found;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].depends_on(kBatch)) continue;
    const std::optional<Dim> each = shape[axis].without_factor(kBatch);
    if (found || !each || each->depends_on(kBatch)) return std::nullopt;
    found = axis;
  }
  return found;
}

Flow constant_along_batch(const Shape& shape) {
  if (!has_batch(shape)) return {};
  const std::optional<int> axis = batch_axis(shape);
  return axis ? Flow{Flow::Kind::kUniform, {*axis}} : mixed(kUsesSize);
}

ExampleAxis placed(const Flow& flow, const Shape& shape) {
  ExampleAxis examples = flow.examples;
  if (flow.kind == Flow::Kind::kUniform) {
    const Dim each = shape[examples.axis].without_factor(kBatch).value();
    examples.inner = exact_quotient(each, examples.outer).value_or(0);
  }
  return examples;
}

// What is constant along a stretch of an axis is also constant along any stretch within it.
std::optional<Flow> agreement(const Flow& a, const Flow& b, const Dim& size) {
  Flow both = a;
  if (b.kind == Flow::Kind::kPerExample) both.kind = b.kind;
  if (a.examples.outer == b.examples.outer && a.examples.inner == b.examples.inner) return both;
  const std::optional<Dim> outer = multiple_of_both(a.examples.outer, b.examples.outer);
  const std::optional<Dim> inner = multiple_of_both(a.examples.inner, b.examples.inner);
  if (!outer || !inner || !exact_quotient(size, *outer * *inner)) return std::nullopt;
  both.examples = {a.examples.axis, *outer, *inner};
  return both;
}

}  // namespace pipefit::flow
