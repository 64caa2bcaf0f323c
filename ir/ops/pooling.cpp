#include "ir/ops/pooling.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reduction.h"

namespace pipefit {
namespace {

constexpr const char* kMismatch = "the inputs do not go together";

TensorType pooled(const TensorType& x, const Attributes& attributes) {
  const Window window = Window::of(attributes);
  require(is_float(x.dtype) && x.shape.size() == 4, "the input must be float images");
  require(window.padding[0] <= window.reach(0) / 2 && window.padding[1] <= window.reach(1) / 2,
          "a pool cannot be padded by more than half its size");
  const bool ceil = attributes.has("ceil") && attributes.flag("ceil");
  return {x.dtype, window.output(x.shape, x.shape[1],
                                 ceil ? Window::Rounding::kUp : Window::Rounding::kDown)};
}

Signature as_average(const Signature& s) {
  require(Window::of(s.attributes).dilation == Window::Pair{1, 1},
          "an average pool cannot be dilated");
  counts_padding(s.attributes);  // Checks its kind.
  return s;
}

Types infer_forward(const Signature& s) {
  require(s.inputs.front() == s.inputs.back(), kMismatch);
  return {pooled(s.inputs[0], s.attributes)};
}

Types infer_backward(const Signature& s, const TensorType& x) {
  require(s.inputs[0] == pooled(x, s.attributes), kMismatch);
  return {x};
}

// x is the last input of all three ops. They are linear in their first, and flat in x otherwise.
std::function<Tensors(const Backward&)> at_winners(const char* op) {
  return [op](const Backward& b) {
    return b.builder.apply(op, {b.gradients[0], b.inputs.back()}, b.attributes);
  };
}

}  // namespace

std::vector<Op> pooling_ops() {
  std::vector<Op> ops = {
      {.name = "max_pool",
       .arity = {1},
       .infer = infer_forward,
       .works_along = along_height_and_width,
       .gradient = at_winners("max_pool_backward")},
      {.name = "max_pool_backward",
       .arity = {2},
       .infer = [](const Signature& s) { return infer_backward(s, s.inputs[1]); },
       .works_along = along_height_and_width,
       .gradient = at_winners("max_pool_pick")},
      {.name = "max_pool_pick",
       .arity = {2},
       .infer = infer_forward,
       .works_along = along_height_and_width,
       .gradient = at_winners("max_pool_backward")},
      {.name = "avg_pool",
       .arity = {1},
       .infer = [](const Signature& s) { return infer_forward(as_average(s)); },
       .works_along = along_height_and_width,
       .gradient =
           [](const Backward& b) {
             return b.builder.apply(
                 "avg_pool_backward", b.gradients,
                 Attributes(b.attributes).set_dims("shape", b.inputs[0].shape()));
           }},
      {.name = "avg_pool_backward",
       .arity = {1},
       .infer =
           [](const Signature& s) {
             return infer_backward(as_average(s), {s.inputs[0].dtype, s.attributes.dims("shape")});
           },
       .works_along = along_height_and_width,
       .gradient =
           [](const Backward& b) {
             return b.builder.apply("avg_pool", b.gradients, b.attributes);
           }},
  };
  for (Op& op : ops) op.follows = true;
  return ops;
}

Tensor max_pool(Tensor x, const Window& window) {
  return x.builder().apply_one("max_pool", {x}, window.attributes());
}

Tensor avg_pool(Tensor x, const Window& window) {
  return x.builder().apply_one("avg_pool", {x}, window.attributes());
}

bool counts_padding(const Attributes& attributes) {
  return !attributes.has("count_padding") || attributes.flag("count_padding");
}

int64_t counted_taps(const Window& window, bool count_padding, size_t axis, int64_t pixels,
                     int64_t position) {
  const int64_t start = position * window.stride[axis] - window.padding[axis];
  const int64_t margin = count_padding ? window.padding[axis] : 0;
  return std::min(start + window.size[axis], pixels + margin) - std::max(start, -margin);
}

Tensor global_avg_pool(Tensor x) {
  return sum(x, 2, 4) * (1 / static_cast<double>((x.size(2) * x.size(3)).constant()));
}

}  // namespace pipefit
