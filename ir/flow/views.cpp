// The rules for ops that only move elements.

#include <algorithm>

#include "ir/dim_division.h"
#include "ir/flow/rules.h"

namespace pipefit::flow {
namespace {

// The elements before and after the examples, with the whole value seen as one axis.
Dim elements_outside(const Shape& shape, const ExampleAxis& at) {
  return element_count(std::span(shape).first(at.axis)) * at.outer;
}

Dim elements_inside(const Shape& shape, const ExampleAxis& at) {
  return element_count(std::span(shape).subspan(at.axis + 1)) * at.inner;
}

// What is left of `elements` for the batch axis, when other axes take `taken`. They can take more
// than there are only from the constant stretch of a uniform value.
std::optional<Dim> left_over(const Dim& elements, const Dim& taken) {
  if (std::optional<Dim> rest = exact_quotient(elements, taken)) return rest;
  return exact_quotient(taken, elements) ? std::optional<Dim>(1) : std::nullopt;
}

Flow through_reshape(const Flow& x, const Shape& from, const Shape& to) {
  if (element_count(to) == 0) return constant_along_batch(to);
  const std::optional<int> axis = batch_axis(to);
  if (!axis) return mixed(kCuts);
  const auto outer = left_over(elements_outside(from, x.examples), elements_outside(to, {*axis}));
  const auto inner = left_over(elements_inside(from, x.examples), elements_inside(to, {*axis}));
  if (!outer || !inner || !exact_quotient(to[*axis], *outer * *inner)) return mixed(kCuts);
  return {x.kind, {*axis, *outer, *inner}};
}

// Whether a piece of that size exists in every batch.
bool fits_any_batch(const Dim& size) {
  if (!size.depends_on(kBatch)) return size == 0 || size == 1;
  const Dim batch = Dim::symbol(kBatch);
  return size == batch || size == batch - 1;
}

Flow through_split(const Step& step, size_t output) {
  const Flow& x = *step.inputs[0];
  const Shape& sizes = step.node.attributes.dims("sizes");
  if (step.node.attributes.integer("axis") != x.examples.axis) {
    return has_batch(sizes) ? mixed(kUsesSize) : x;
  }
  const bool repeats = x.kind == Flow::Kind::kUniform && x.examples.outer == 1;
  const ExampleAxis at = repeats ? x.examples : placed(x, step.input_shape(0));
  if (repeats && at.inner == 1 && sizes[output] == 1 &&
      std::ranges::all_of(sizes, fits_any_batch)) {
    return {};
  }
  const Dim round = Dim::symbol(kBatch) * at.inner;
  const auto is_whole_rounds = [&](const Dim& size) {
    const std::optional<Dim> rounds = exact_quotient(size, round);
    return rounds && !rounds->depends_on(kBatch);
  };
  if (!std::ranges::all_of(sizes, is_whole_rounds)) return mixed(kPicks);
  if (sizes[output] == 0) return {};
  if (repeats) return x;
  return {x.kind, {at.axis, *exact_quotient(sizes[output], round), at.inner}};
}

// Each piece is some rounds of [batch, inner], so all must have one `inner`.
Flow concat_of_examples(const Step& step, int axis) {
  std::optional<Dim> inner;
  for (const Flow::Kind kind : {Flow::Kind::kPerExample, Flow::Kind::kUniform}) {
    for (size_t i = 0; i < step.inputs.size() && !inner; ++i) {
      if (step.inputs[i]->kind == kind) inner = placed(*step.inputs[i], step.input_shape(i)).inner;
    }
  }
  const Dim round = Dim::symbol(kBatch) * inner.value();
  Flow whole{Flow::Kind::kPerExample, {axis, 0, *inner}};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Dim& size = step.input_shape(i)[axis];
    if (size == 0) continue;
    const std::optional<Dim> rounds = exact_quotient(size, round);
    if (!step.inputs[i]->has_examples() || !rounds ||
        !agreement({whole.kind, {axis, *rounds, *inner}}, *step.inputs[i], size)) {
      return mixed(kCuts);
    }
    whole.examples.outer = whole.examples.outer + *rounds;
  }
  return whole;
}

}  // namespace

Flow through_view(const Step& step, size_t output) {
  const Flow& x = *step.inputs[0];
  const Attributes& attributes = step.node.attributes;
  const Shape& shape = step.output_shape(output);
  if (x.kind == Flow::Kind::kShared) {
    if (!has_batch(attributes)) return x;
    return step.op() == "broadcast" ? constant_along_batch(shape) : mixed(kUsesSize);
  }
  if (step.op() == "detach" || step.op() == "broadcast") return x;
  if (step.op() == "reshape") return through_reshape(x, step.input_shape(0), shape);
  if (step.op() == "split") return through_split(step, output);
  if (step.op() == "permute") {
    const Extents axes = attributes.integers("axes");
    Flow moved = x;
    moved.examples.axis = static_cast<int>(std::ranges::find(axes, x.examples.axis) - axes.begin());
    return moved;
  }
  const bool beside = step.op() == "every" && attributes.integer("axis") != x.examples.axis;
  return beside && !has_batch(attributes) ? x : mixed(kPicks);
}

Flow through_concat(const Step& step) {
  const auto first = std::ranges::find_if(step.inputs, &Flow::has_examples);
  if (first == step.inputs.end()) return {};
  const int axis = (*first)->examples.axis;
  if (step.node.attributes.integer("axis") == axis) return concat_of_examples(step, axis);
  std::optional<Flow> all = **first;
  for (const Flow* piece : step.inputs) {
    all = agreement(*all, *piece, step.output_shape(0)[axis]);
    if (!all) return mixed(kMisaligned);
  }
  return *all;
}

}  // namespace pipefit::flow
