#include "ir/ops/softmax.h"

#include <limits>

#include "ir/ops/axes.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

Types infer_rows(const Signature& s) {
  const TensorType& type = s.inputs[0];
  require(is_float(type.dtype) && !type.shape.empty(), "the input must be float, with an axis");
  require(s.inputs.back() == type, "the inputs must have one type and shape");
  return {type};
}

Op forward_op(std::string_view name, std::string_view backward, Tensors (*decompose)(const Call&)) {
  return {.name = name,
          .arity = {1},
          .infer = infer_rows,
          .works_along = along_rows<>,
          .gradient =
              [backward](const Backward& b) {
                return b.builder.apply(backward, {b.gradients[0], b.outputs[0]});
              },
          .decompose = decompose,
          .overwrites = {{.input = 0}}};
}

Op backward_op(std::string_view name, Tensors (*decompose)(const Call&)) {
  return {.name = name,
          .arity = {2},
          .infer = infer_rows,
          .works_along = along_rows<>,
          .decompose = decompose,
          .overwrites = {{.input = 0}, {.input = 1}}};
}

// Shifting a row changes neither result, so the shift needs no gradient.
Tensor row_shift(Tensor x) { return detach(unsqueeze(max(x, x.axis(-1), x.rank()), -1)); }

Tensors plain_softmax(const Call& c) {
  const Tensor x = c.inputs[0], shift = row_shift(x);
  const auto unless_masked = [&](Tensor value, double otherwise) {
    if (!is_safe_softmax(c.attributes)) return value;
    const Tensor masked =
        equal(shift, constant_like(shift, -std::numeric_limits<double>::infinity()));
    return where(masked, constant_like(value, otherwise), value);
  };
  const Tensor terms = exp(x - unless_masked(shift, 0));
  return {terms / unless_masked(row_sum(terms), 1)};
}

Tensors plain_log_softmax(const Call& c) {
  const Tensor shifted = c.inputs[0] - row_shift(c.inputs[0]);
  return {shifted - log(row_sum(exp(shifted)))};
}

Tensors softmax_backward(const Call& c) {
  const Tensor dy = c.inputs[0], y = c.inputs[1];
  return {y * (dy - row_sum(dy * y))};
}

Tensors log_softmax_backward(const Call& c) {
  const Tensor dy = c.inputs[0], probabilities = exp(c.inputs[1]);
  return {dy - probabilities * row_sum(dy)};
}

}  // namespace

std::vector<Op> softmax_ops() {
  return {forward_op("softmax", "softmax_backward", plain_softmax),
          backward_op("softmax_backward", softmax_backward),
          forward_op("log_softmax", "log_softmax_backward", plain_log_softmax),
          backward_op("log_softmax_backward", log_softmax_backward)};
}

}  // namespace pipefit
