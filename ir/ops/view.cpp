#include "ir/ops/view.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/axes.h"
#include "ir/ops/creation.h"
#include "ir/ops/families.h"
#include "ir/ops/reduction.h"

namespace pipefit {
namespace {

Extents axes_in_order(size_t rank) {
  Extents axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// The strides that give x the new shape, if there are any: each evenly spaced run of x's axes must
// become a whole run of the new axes.
std::optional<Shape> reshaped_strides(const Value& x, const Shape& shape) {
  if (x.is_dense()) return dense_strides(shape);
  Shape strides(shape.size(), 1);
  size_t from = x.type.shape.size();
  size_t to = shape.size();
  while (from > 0) {
    Dim run = 1;
    Dim step = 1;
    for (; from > 0; --from) {
      const Dim& size = x.type.shape[from - 1];
      const Dim& stride = x.layout.strides[from - 1];
      if (size == 1) continue;
      if (run == 1) step = stride;
      if (stride != step * run) break;
      run = run * size;
    }
    for (Dim covered = 1; covered != run; covered = covered * shape[to]) {
      if (to == 0) return std::nullopt;
      strides[--to] = step * covered;
    }
  }
  return strides;
}

Op reshape_op() {
  return {.name = "reshape",
          .arity = {1},
          .infer = [](const Signature& s) -> Types {
            const Shape& shape = s.attributes.dims("shape");
            require(element_count(shape) == element_count(s.inputs[0].shape),
                    text_of(shape) + " has another number of elements");
            return {{s.inputs[0].dtype, shape}};
          },
          .accepts =
              [](const Value& x, const Attributes& a) {
                return reshaped_strides(x, a.dims("shape")).has_value();
              },
          .view = [](const Value& x, const Attributes& a, size_t) -> Layout {
            return {x.layout.storage, x.layout.offset, *reshaped_strides(x, a.dims("shape"))};
          },
          .gradient = [](const Backward& b) -> Tensors {
            return {reshape(b.gradients[0], b.inputs[0].shape())};
          }};
}

Shape permuted(const Shape& sizes, const Extents& axes) {
  Shape result;
  for (const int64_t axis : axes) result.push_back(sizes[axis]);
  return result;
}

Op permute_op() {
  return {.name = "permute",
          .arity = {1},
          .infer = [](const Signature& s) -> Types {
            const Extents axes = s.attributes.integers("axes");
            require(std::ranges::is_permutation(axes, axes_in_order(s.inputs[0].shape.size())),
                    "the axes must name each axis once");
            return {{s.inputs[0].dtype, permuted(s.inputs[0].shape, axes)}};
          },
          .accepts = any_layout,
          .view = [](const Value& x, const Attributes& a, size_t) -> Layout {
            return {x.layout.storage, x.layout.offset,
                    permuted(x.layout.strides, a.integers("axes"))};
          },
          .gradient = [](const Backward& b) -> Tensors {
            const Extents axes = b.attributes.integers("axes");
            Extents inverse(axes.size());
            for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
            return {permute(b.gradients[0], inverse)};
          }};
}

Tensors broadcast_gradient(const Backward& b) {
  const Tensor x = b.inputs[0];
  const auto repeated = [&](int axis) { return x.size(axis) != b.outputs[0].size(axis); };
  Tensor dx = b.gradients[0];
  for (int end = x.rank(); end > 0; --end) {
    int begin = end;
    while (begin > 0 && repeated(begin - 1)) --begin;
    if (begin == end) continue;
    dx = sum(dx, begin, end);
    end = begin;
  }
  return {reshape(dx, x.shape())};
}

Op broadcast_op() {
  return {.name = "broadcast",
          .arity = {1},
          .infer = [](const Signature& s) -> Types {
            const Shape& shape = s.attributes.dims("shape");
            const auto grows_to = [](const Dim& from, const Dim& to) {
              return from == to || from == 1;
            };
            require(std::ranges::equal(s.inputs[0].shape, shape, grows_to),
                    "it cannot be broadcast to " + text_of(shape));
            return {{s.inputs[0].dtype, shape}};
          },
          .accepts = any_layout,
          .view =
              [](const Value& x, const Attributes& a, size_t) {
                Layout layout = x.layout;
                for (size_t axis = 0; axis < layout.strides.size(); ++axis) {
                  if (x.type.shape[axis] != a.dims("shape")[axis]) layout.strides[axis] = 0;
                }
                return layout;
              },
          .gradient = broadcast_gradient};
}

Types infer_split(const Signature& s) {
  const size_t axis = named_axis(s);
  Types pieces;
  Dim total;
  for (const Dim& size : s.attributes.dims("sizes")) {
    require(!size.is_constant() || size.constant() >= 0, "a piece lies outside the axis");
    pieces.emplace_back(s.inputs[0]).shape[axis] = size;
    total = total + size;
  }
  require(total == s.inputs[0].shape[axis], "the sizes must add up to the axis");
  return pieces;
}

Op split_op() {
  return {.name = "split",
          .arity = {1},
          .infer = infer_split,
          .accepts = any_layout,
          .view =
              [](const Value& x, const Attributes& a, size_t index) {
                const auto before = std::span(a.dims("sizes")).first(index);
                const Dim start = std::accumulate(before.begin(), before.end(), Dim());
                Layout layout = x.layout;
                layout.offset = layout.offset + start * layout.strides[a.integer("axis")];
                return layout;
              },
          .gradient = [](const Backward& b) -> Tensors {
            const auto axis = static_cast<int>(b.attributes.integer("axis"));
            Tensors pieces;
            for (size_t i = 0; i < b.outputs.size(); ++i) {
              if (b.gradients[i]) {
                pieces.push_back(b.gradients[i]);
              } else if (b.outputs[i].size(axis) != 0) {
                pieces.push_back(constant_like(b.outputs[i], 0));
              }
            }
            return {concat(pieces, axis)};
          }};
}

// Zeros follow each element of the gradient, and those past the end of the axis are cut off.
Tensors every_gradient(const Backward& b) {
  const auto axis = static_cast<int>(b.attributes.integer("axis"));
  const Dim& size = b.inputs[0].size(axis);
  const Dim step =
      size.is_constant() ? min_of(b.attributes.dim("step"), size) : b.attributes.dim("step");
  if (step == 0 || step == 1) return b.gradients;
  const Tensor taken = unsqueeze(b.gradients[0], axis + 1);
  Shape gaps = taken.shape();
  gaps[axis + 1] = step - 1;
  const Tensor zeros = broadcast(fill(b.builder, {taken.dtype(), {}}, 0), gaps);
  Shape padded = b.outputs[0].shape();
  padded[axis] = padded[axis] * step;
  return {slice(reshape(concat({taken, zeros}, axis + 1), padded), axis, 0, size)};
}

Op every_op() {
  return {.name = "every",
          .arity = {1},
          .infer = [](const Signature& s) -> Types {
            const int64_t step = s.attributes.integer("step");
            require(step > 0, "the step must be positive");
            TensorType type = s.inputs[0];
            Dim& size = type.shape[named_axis(s)];
            size = floor_div(size + (step - 1), step);
            return {type};
          },
          .accepts = any_layout,
          .view =
              [](const Value& x, const Attributes& a, size_t) {
                Layout layout = x.layout;
                Dim& stride = layout.strides[a.integer("axis")];
                stride = stride * a.dim("step");
                return layout;
              },
          .gradient = every_gradient};
}

Op detach_op() {
  return {.name = "detach",
          .arity = {1},
          .infer = [](const Signature& s) { return s.inputs; },
          .accepts = any_layout,
          .view = [](const Value& x, const Attributes&, size_t) { return x.layout; },
          .gradient = [](const Backward&) { return Tensors(1); }};
}

}  // namespace

std::vector<Op> view_ops() {
  return {reshape_op(), permute_op(), broadcast_op(), split_op(), every_op(), detach_op()};
}

Tensor reshape(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return x.builder().apply_one("reshape", {x}, Attributes().set_dims("shape", shape));
}

Tensor as_rows(Tensor x) {
  return reshape(x, {element_count(std::span(x.shape()).first(x.axis(-1))), x.size(-1)});
}

Tensor unsqueeze(Tensor x, int axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze: the axis is out of range");
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return reshape(x, shape);
}

Tensor permute(Tensor x, const Extents& axes) {
  return x.builder().apply_one("permute", {x},
                               Attributes().set_dims("axes", Shape(axes.begin(), axes.end())));
}

Tensor transpose(Tensor x) {
  Extents axes = axes_in_order(x.rank());
  std::swap(axes[x.axis(-2)], axes[x.axis(-1)]);
  return permute(x, axes);
}

Tensor broadcast(Tensor x, const Shape& shape) {
  Shape padded = x.shape();
  if (padded.size() < shape.size()) padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  x = reshape(x, padded);
  if (padded == shape) return x;
  return x.builder().apply_one("broadcast", {x}, Attributes().set_dims("shape", shape));
}

Tensors split(Tensor x, int axis, const Shape& sizes) {
  return x.builder().apply("split", {x},
                           Attributes().set_dim("axis", x.axis(axis)).set_dims("sizes", sizes));
}

Tensor slice(Tensor x, int axis, const Dim& start, const Dim& length) {
  return split(x, axis, {start, length, x.size(axis) - start - length})[1];
}

Tensor detach(Tensor x) { return x.builder().apply_one("detach", {x}); }

}  // namespace pipefit
