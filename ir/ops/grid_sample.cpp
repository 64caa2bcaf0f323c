#include "ir/ops/grid_sample.h"

#include <algorithm>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

constexpr const char* kMismatch = "the inputs do not go together";

// The weights are linear in each coordinate, so this derivative and all later ones are zero.
constexpr int64_t kVanishingOrder = 2;

Extents orders_of(const Attributes& attributes) {
  if (!attributes.has("derivative")) return {0, 0};
  const Extents orders = attributes.integers("derivative");
  require(orders.size() == 2 && std::ranges::min(orders) >= 0,
          "the derivative must be two integers of at least 0");
  return {std::min(orders[0], kVanishingOrder), std::min(orders[1], kVanishingOrder)};
}

TensorType sampled(const TensorType& x, const TensorType& grid, const Attributes& attributes) {
  require(is_float(x.dtype) && x.shape.size() == 4, "the input must be float images");
  require(x.shape[2] != 0 && x.shape[3] != 0, "the images must have pixels");
  require(grid.dtype == x.dtype && grid.shape.size() == 4 && grid.shape[0] == x.shape[0] &&
              grid.shape[3] == 2,
          "the grid must be [batch, rows, columns, 2], of the images' batch and type");
  sample_axes(attributes, {0, 0, 1, 1});  // Checks the attributes.
  return {x.dtype, {x.shape[0], x.shape[1], grid.shape[1], grid.shape[2]}};
}

Tensor to_grid(const Backward& b, Tensor dy, Tensor x) {
  return b.builder.apply_one("grid_sample_grid_backward", {dy, x, b.inputs[1]}, b.attributes);
}

Op forward_op() {
  return {.name = "grid_sample",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            return {sampled(s.inputs[0], s.inputs[1], s.attributes)};
          },
          .works_along = [](const Signature&,
                            InputAxis at) { return at.axis >= (at.input == 0 ? 2 : 3); },
          .gradient = [](const Backward& b) -> Tensors {
            // The grid's comes first, so that x is freed before its gradient is made.
            const Tensor dgrid = to_grid(b, b.gradients[0], b.inputs[0]);
            return {b.builder.apply_one(
                        "grid_sample_backward", {b.gradients[0], b.inputs[1]},
                        Attributes(b.attributes).set_dims("shape", b.inputs[0].shape())),
                    dgrid};
          }};
}

Op backward_op() {
  return {.name = "grid_sample_backward",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            const TensorType x = {s.inputs[0].dtype, s.attributes.dims("shape")};
            require(s.inputs[0] == sampled(x, s.inputs[1], s.attributes), kMismatch);
            return {x};
          },
          .works_along = along_all_but_first_axis,
          .gradient = [](const Backward& b) -> Tensors {
            return {b.builder.apply_one("grid_sample", {b.gradients[0], b.inputs[1]}, b.attributes),
                    to_grid(b, b.inputs[0], b.gradients[0])};
          }};
}

Op grid_backward_op() {
  return {.name = "grid_sample_grid_backward",
          .arity = {3},
          .infer = [](const Signature& s) -> Types {
            require(s.inputs[0] == sampled(s.inputs[1], s.inputs[2], s.attributes), kMismatch);
            return {s.inputs[2]};
          },
          .works_along = along_all_but_first_axis,
          .decompose = [](const Call& c) -> Tensors {
            const Extents orders = orders_of(c.attributes);
            const auto by = [&](const Shape& derivative) {
              const Tensor slopes =
                  c.builder.apply_one("grid_sample", {c.inputs[1], c.inputs[2]},
                                      Attributes(c.attributes).set_dims("derivative", derivative));
              return unsqueeze(sum(c.inputs[0] * slopes, 1, 2), 3);
            };
            return {concat({by({orders[0], orders[1] + 1}), by({orders[0] + 1, orders[1]})}, 3)};
          }};
}

}  // namespace

std::array<SampleAxis, 2> sample_axes(const Attributes& attributes, const Extents& x) {
  const int64_t mode = attributes.integer("mode"), padding = attributes.integer("padding");
  require(mode == 0 || mode == 1, "the mode must be 0 (bilinear) or 1 (nearest)");
  require(padding >= 0 && padding <= 2,
          "the padding must be 0 (zeros), 1 (border) or 2 (reflection)");
  const auto axis = [&](size_t i) -> SampleAxis {
    return {static_cast<SampleMode>(mode), static_cast<SamplePadding>(padding),
            attributes.flag("align_corners"), static_cast<int>(orders_of(attributes)[i]), x[2 + i]};
  };
  return {axis(0), axis(1)};
}

std::vector<Op> grid_sample_ops() { return {forward_op(), backward_op(), grid_backward_op()}; }

}  // namespace pipefit
