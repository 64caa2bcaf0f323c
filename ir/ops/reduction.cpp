#include "ir/ops/reduction.h"

#include <algorithm>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

Tensor reduce(std::string_view op, Tensor x, int begin, int end) {
  if (begin == end) return x;
  return x.builder().apply_one(op, {x}, Attributes().set_dim("begin", begin).set_dim("end", end));
}

Types infer_reduction(const Signature& s) {
  TensorType type = s.inputs[0];
  const int64_t begin = s.attributes.integer("begin");
  const int64_t end = s.attributes.integer("end");
  require(type.dtype != DType::kBool, "the input must be numbers");
  require(0 <= begin && begin < end && end <= std::ssize(type.shape), "the axes are out of range");
  type.shape.erase(type.shape.begin() + begin, type.shape.begin() + end);
  return {type};
}

bool along_reduced_axes(const Signature& s, InputAxis at) {
  return s.attributes.integer("begin") <= at.axis && at.axis < s.attributes.integer("end");
}

// A tensor in the shape of the result, repeated over the reduced axes.
Tensor spread(const Backward& b, Tensor reduced) {
  Shape kept = b.inputs[0].shape();
  std::fill(kept.begin() + b.attributes.integer("begin"),
            kept.begin() + b.attributes.integer("end"), 1);
  return broadcast(reshape(reduced, kept), b.inputs[0].shape());
}

Tensors max_gradient(const Backward& b) {
  const Tensor x = b.inputs[0];
  const Tensor winners = cast(equal(x, spread(b, b.outputs[0])), x.dtype());
  const Tensor ties = b.builder.apply_one("sum", {winners}, b.attributes);
  return {winners * spread(b, b.gradients[0] / ties)};
}

}  // namespace

std::vector<Op> reduction_ops() {
  return {
      {.name = "sum",
       .arity = {1},
       .infer = infer_reduction,
       .works_along = along_reduced_axes,
       .gradient = [](const Backward& b) -> Tensors { return {spread(b, b.gradients[0])}; },
       .accumulates = true},
      {.name = "max",
       .arity = {1},
       .infer = infer_reduction,
       .works_along = along_reduced_axes,
       .gradient = max_gradient},
      {.name = "argmax",
       .arity = {1},
       .infer = [](const Signature& s) -> Types {
         return {{DType::kInt64, infer_reduction(s)[0].shape}};
       },
       .works_along = along_reduced_axes},
      {.name = "sum_squares",
       .arity = {1},
       .infer = [](const Signature& s) -> Types {
         require(is_float(s.inputs[0].dtype), "the input must be float");
         return {{s.inputs[0].dtype, {}}};
       },
       .works_along = along_every_axis,
       .decompose = [](const Call& c) -> Tensors { return {sum_all(c.inputs[0] * c.inputs[0])}; },
       .accumulates = true},
  };
}

Tensor sum(Tensor x, int begin, int end) { return reduce("sum", x, begin, end); }

Tensor sum_all(Tensor x) { return sum(x, 0, x.rank()); }

Tensor max(Tensor x, int begin, int end) { return reduce("max", x, begin, end); }

Tensor argmax(Tensor x, int begin, int end) {
  return x.builder().apply_one("argmax", {x},
                               Attributes().set_dim("begin", begin).set_dim("end", end));
}

Tensor sum_squares(Tensor x) { return x.builder().apply_one("sum_squares", {x}); }

Tensor row_sum(Tensor x) { return unsqueeze(sum(x, x.axis(-1), x.rank()), -1); }

Tensor row_mean(Tensor x) {
  const Tensor total = row_sum(x);
  const Dim& width = x.size(-1);
  if (width.is_constant()) return total * (1 / static_cast<double>(width.constant()));
  return total / size_scalar(x.builder(), x.dtype(), width);
}

Tensor row_log_sum_exp(Tensor x) {
  const Tensor largest = unsqueeze(max(x, x.axis(-1), x.rank()), -1);
  return largest + log(row_sum(exp(x - largest)));
}

}  // namespace pipefit
