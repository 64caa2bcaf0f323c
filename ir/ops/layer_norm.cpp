#include "ir/ops/layer_norm.h"

#include "ir/ops/axes.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

// The types that go with an input x.
struct Operands {
  TensorType x, weight, statistic;

  explicit Operands(const TensorType& input) : x(input), weight(input), statistic(input) {
    require(is_float(x.dtype) && !x.shape.empty() && x.shape.back().is_constant(),
            "the input must be float, with a last axis of fixed size");
    weight.shape = {x.shape.back()};
    statistic.shape.pop_back();
  }
};

constexpr const char* kMismatch = "the inputs do not go together";

// The backward ops' decompositions start again from x rather than from the saved statistics, so
// that a second derivative sees how those depend on x.
struct Normalised {
  Tensor mean, rstd, values;

  Normalised(Tensor x, const Attributes& attributes) : mean(row_mean(x)) {
    const Tensor centred = x - mean;
    const Tensor deviation = sqrt(row_mean(centred * centred) + attributes.real("epsilon"));
    rstd = constant_like(deviation, 1) / deviation;
    values = centred * rstd;
  }
};

Op forward_op() {
  return {
      .name = "layer_norm",
      .arity = {3},
      .settings = {.reals = {"epsilon"}},
      .infer = [](const Signature& s) -> Types {
        const Operands t(s.inputs[0]);
        require(s.inputs == Types{t.x, t.weight, t.weight}, kMismatch);
        return {t.x, t.statistic, t.statistic};
      },
      .works_along = along_rows<>,
      .gradient = [](const Backward& b) -> Tensors {
        const Tensor dy = b.gradients[0], x = b.inputs[0];
        const Tensor mean = b.outputs[1], rstd = b.outputs[2];
        // dx comes last, so that it can overwrite dy.
        const Tensor dweight =
            b.builder.apply_one("layer_norm_weight_backward", {dy, x, mean, rstd}, b.attributes);
        const Tensor dbias = sum(dy, 0, dy.rank() - 1);
        const Tensor dx = b.builder.apply_one("layer_norm_backward",
                                              {dy, x, b.inputs[1], mean, rstd}, b.attributes);
        return {dx, dweight, dbias};
      },
      .decompose = [](const Call& c) -> Tensors {
        const Normalised n(c.inputs[0], c.attributes);
        const Shape rows = Operands(c.inputs[0].value().type).statistic.shape;
        return {n.values * c.inputs[1] + c.inputs[2], reshape(n.mean, rows), reshape(n.rstd, rows)};
      }};
}

Op backward_op() {
  return {.name = "layer_norm_backward",
          .arity = {5},
          .settings = {.reals = {"epsilon"}},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1]);
            require(s.inputs == Types{t.x, t.x, t.weight, t.statistic, t.statistic}, kMismatch);
            return {t.x};
          },
          .works_along = along_rows<3>,
          .decompose = [](const Call& c) -> Tensors {
            const Normalised n(c.inputs[1], c.attributes);
            const Tensor dn = c.inputs[0] * c.inputs[2];
            const Tensor centred = dn - row_mean(dn);
            return {(centred - n.values * row_mean(dn * n.values)) * n.rstd};
          },
          .overwrites = {{.input = 0}}};
}

Op weight_backward_op() {
  return {.name = "layer_norm_weight_backward",
          .arity = {4},
          .settings = {.reals = {"epsilon"}},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1]);
            require(s.inputs == Types{t.x, t.x, t.statistic, t.statistic}, kMismatch);
            return {t.weight};
          },
          .works_along = along_every_axis,
          .decompose = [](const Call& c) -> Tensors {
            const Tensor dy = c.inputs[0];
            return {sum(dy * Normalised(c.inputs[1], c.attributes).values, 0, dy.rank() - 1)};
          },
          .accumulates = true};
}

}  // namespace

std::vector<Op> layer_norm_ops() { return {forward_op(), backward_op(), weight_backward_op()}; }

Tensor layer_norm(Tensor x, Tensor weight, Tensor bias, double epsilon) {
  return x.builder().apply_one("layer_norm", {x, weight, bias},
                               Attributes().set_real("epsilon", epsilon));
}

}  // namespace pipefit
