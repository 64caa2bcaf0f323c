#include "ir/ops/rms_norm.h"

#include "ir/ops/axes.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/functions.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

// The types that go with an input x.
struct Operands {
  TensorType x, weight, statistic;

  Operands(const TensorType& input, const Attributes& attributes)
      : x(input), weight(input), statistic(input) {
    require(is_float(x.dtype) && !x.shape.empty(), "the input must be float, with an axis");
    require(attributes.real("epsilon") >= 0, "epsilon cannot be negative");
    weight.shape = {x.shape.back()};
    statistic.shape.pop_back();
  }
};

constexpr const char* kMismatch = "the inputs do not go together";

// The backward ops' decompositions start again from x rather than from the saved statistic, so that
// a second derivative sees how that depends on x.
Tensor rstd_of(Tensor x, const Attributes& attributes) {
  return rsqrt(row_mean(x * x) + attributes.real("epsilon"));
}

Op forward_op() {
  return {.name = "rms_norm",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[0], s.attributes);
            require(s.inputs == Types{t.x, t.weight}, kMismatch);
            return {t.x, t.statistic};
          },
          .works_along = along_rows<>,
          .gradient = [](const Backward& b) -> Tensors {
            const Tensor dy = b.gradients[0], x = b.inputs[0], rstd = b.outputs[1];
            // dx comes last, so that it can overwrite dy.
            const Tensor dweight =
                b.builder.apply_one("rms_norm_weight_backward", {dy, x, rstd}, b.attributes);
            return {
                b.builder.apply_one("rms_norm_backward", {dy, x, b.inputs[1], rstd}, b.attributes),
                dweight};
          },
          .decompose = [](const Call& c) -> Tensors {
            const Tensor x = c.inputs[0], rstd = rstd_of(x, c.attributes);
            return {x * rstd * c.inputs[1],
                    reshape(rstd, Operands(x.value().type, c.attributes).statistic.shape)};
          }};
}

Op backward_op() {
  return {.name = "rms_norm_backward",
          .arity = {4},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1], s.attributes);
            require(s.inputs == Types{t.x, t.x, t.weight, t.statistic}, kMismatch);
            return {t.x};
          },
          .works_along = along_rows<3>,
          .decompose = [](const Call& c) -> Tensors {
            const Tensor rstd = rstd_of(c.inputs[1], c.attributes);
            const Tensor n = c.inputs[1] * rstd, dn = c.inputs[0] * c.inputs[2];
            return {(dn - n * row_mean(dn * n)) * rstd};
          },
          .overwrites = {{.input = 0}}};
}

Op weight_backward_op() {
  return {.name = "rms_norm_weight_backward",
          .arity = {3},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1], s.attributes);
            require(s.inputs == Types{t.x, t.x, t.statistic}, kMismatch);
            return {t.weight};
          },
          .works_along = along_every_axis,
          .decompose = [](const Call& c) -> Tensors {
            const Tensor dy = c.inputs[0], x = c.inputs[1];
            return {sum(dy * (x * rstd_of(x, c.attributes)), 0, dy.rank() - 1)};
          },
          .accumulates = true};
}

}  // namespace

std::vector<Op> rms_norm_ops() { return {forward_op(), backward_op(), weight_backward_op()}; }

Tensor rms_norm(Tensor x, Tensor weight, double epsilon) {
  return x.builder().apply_one("rms_norm", {x, weight}, Attributes().set_real("epsilon", epsilon));
}

}  // namespace pipefit
