#include "ir/ops/convolution.h"

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

// The types of a convolution of x into that many channels.
struct Operands {
  TensorType x, weight, y;

  Operands(const TensorType& input, const Dim& outputs, const Attributes& attributes)
      : x(input), y{input.dtype, Window::of(attributes).output(input.shape, outputs)} {
    const int64_t groups = attributes.integer("groups");
    require(is_float(x.dtype) && x.shape[1].is_constant() && outputs.is_constant(),
            "the input must be float, with a fixed number of channels");
    require(groups >= 1 && x.shape[1].constant() % groups == 0 && outputs.constant() % groups == 0,
            "the groups must divide the channels");
    const Window::Pair size = Window::of(attributes).size;
    weight = {x.dtype, {outputs, x.shape[1].constant() / groups, size[0], size[1]}};
  }
};

constexpr const char* kMismatch = "the images and the weight do not go together";

const Dim& size_of_axis(const TensorType& type, size_t axis) {
  require(type.shape.size() == 4, "the inputs must have four axes");
  return type.shape[axis];
}

bool along_all_but_examples(const Signature&, InputAxis at) { return at.input > 0 || at.axis > 0; }

// Whether dy is y, but for the last rows and columns that an output padding can add.
bool is_trimmed(const TensorType& dy, const TensorType& y, const Window& window) {
  const auto is_within = [&](size_t axis) {
    const Dim missing = y.shape[2 + axis] - dy.shape[2 + axis];
    return missing.is_constant() && missing.constant() >= 0 &&
           missing.constant() <= (window.dilation[axis] - 1) / window.stride[axis];
  };
  return dy.shape[0] == y.shape[0] && is_within(0) && is_within(1);
}

// Each product takes two of x, the weight and dy, and gives the gradient of the third.
Tensor forward(const Backward& b, Tensor x, Tensor weight) {
  return b.builder.apply_one("conv2d", {x, weight}, b.attributes);
}

Tensor to_input(const Backward& b, Tensor dy, Tensor weight, Tensor like) {
  return b.builder.apply_one("conv2d_backward", {dy, weight},
                             Attributes(b.attributes).set_dims("shape", like.shape()));
}

Tensor to_weight(const Backward& b, Tensor dy, Tensor x) {
  return b.builder.apply_one("conv2d_weight_backward", {dy, x}, b.attributes);
}

Work products(double outputs, int64_t channels, const Attributes& attributes) {
  const Window::Pair size = Window::of(attributes).size;
  return {.flops = 2 * outputs * channels * size[0] * size[1], .kind = Work::Kind::kConvolution};
}

Op forward_op() {
  return {
      .name = "conv2d",
      .arity = {2},
      .infer = [](const Signature& s) -> Types {
        const Operands t(s.inputs[0], size_of_axis(s.inputs[1], 0), s.attributes);
        require(s.inputs[1] == t.weight, kMismatch);
        return {t.y};
      },
      .works_along = along_all_but_examples,
      .gradient = [](const Backward& b) -> Tensors {
        // The weight's comes first, so that x is freed before its gradient is made.
        const Tensor dweight = to_weight(b, b.gradients[0], b.inputs[0]);
        return {to_input(b, b.gradients[0], b.inputs[1], b.inputs[0]), dweight};
      },
      .work =
          [](std::span<const Extents> inputs, const Attributes& attributes) {
            const Shape y =
                Window::of(attributes).output({inputs[0].begin(), inputs[0].end()}, inputs[1][0]);
            return products(element_count(y).constant(), inputs[1][1], attributes);
          }};
}

Op backward_op() {
  return {.name = "conv2d_backward",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            const Operands t({s.inputs[0].dtype, s.attributes.dims("shape")},
                             size_of_axis(s.inputs[0], 1), s.attributes);
            require(
                is_trimmed(s.inputs[0], t.y, Window::of(s.attributes)) && s.inputs[1] == t.weight,
                kMismatch);
            return {t.x};
          },
          .works_along = along_all_but_examples,
          .gradient = [](const Backward& b) -> Tensors {
            Tensor y = forward(b, b.gradients[0], b.inputs[1]), dy = b.inputs[0];
            for (const int axis : {2, 3}) {
              if (y.size(axis) == dy.size(axis)) continue;
              TensorType missing = dy.value().type;
              missing.shape[axis] = y.size(axis) - dy.size(axis);
              y = slice(y, axis, 0, dy.size(axis));
              dy = concat({dy, fill(b.builder, missing, 0)}, axis);
            }
            return {y, to_weight(b, dy, b.gradients[0])};
          },
          .work =
              [](std::span<const Extents> inputs, const Attributes& attributes) {
                return products(element_count(inputs[0]), inputs[1][1], attributes);
              }};
}

Op weight_backward_op() {
  return {.name = "conv2d_weight_backward",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1], size_of_axis(s.inputs[0], 1), s.attributes);
            require(s.inputs[0] == t.y, kMismatch);
            return {t.weight};
          },
          .works_along = along_every_axis,
          .gradient = [](const Backward& b) -> Tensors {
            return {forward(b, b.inputs[1], b.gradients[0]),
                    to_input(b, b.inputs[0], b.gradients[0], b.inputs[1])};
          },
          .work =
              [](std::span<const Extents> inputs, const Attributes& attributes) {
                return products(element_count(inputs[0]),
                                inputs[1][1] / attributes.integer("groups"), attributes);
              },
          .accumulates = true};
}

}  // namespace

std::vector<Op> convolution_ops() {
  std::vector<Op> ops = {forward_op(), backward_op(), weight_backward_op()};
  for (Op& op : ops) op.factors = 2;
  return ops;
}

Tensor conv2d(Tensor x, Tensor weight, Tensor bias, Window window, int64_t groups) {
  window.size = {weight.size(-2).constant(), weight.size(-1).constant()};
  const Tensor y =
      x.builder().apply_one("conv2d", {x, weight}, window.attributes().set_dim("groups", groups));
  return bias ? y + reshape(bias, {y.size(1), 1, 1}) : y;
}

}  // namespace pipefit
