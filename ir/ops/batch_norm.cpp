#include "ir/ops/batch_norm.h"

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

constexpr const char* kMismatch = "the inputs do not go together";

Dim group_count(const Dim& examples, const Dim& group) {
  return floor_div(examples + group - 1, group);
}

Dim pixels_of(Tensor x) { return element_count(std::span(x.shape()).subspan(2)); }

// The types that go with an input x.
struct Operands {
  TensorType x, weight, statistic;

  Operands(const TensorType& input, const Attributes& attributes) : x(input) {
    require(is_float(x.dtype) && x.shape.size() >= 2 && x.shape[1].is_constant(),
            "the input must be float [batch, channels, ...], with a fixed number of channels");
    weight = {x.dtype, {x.shape[1]}};
    statistic = {x.dtype, {group_count(x.shape[0], attributes.dim("group")), x.shape[1]}};
  }
};

// A call is cut only between groups, which a group as large as the batch does not allow.
bool along_groups(const Signature& s, InputAxis at) {
  const bool per_channel = s.inputs[at.input].shape.size() == 1;
  if (per_channel || at.axis == 1) return false;
  return at.axis > 1 || s.attributes.dim("group").depends_on(kBatch);
}

// [groups, examples]: 1 where the example is in the group.
Tensor membership(Tensor like, const Dim& examples, const Dim& group) {
  Builder& builder = like.builder();
  const Tensor size = size_scalar(builder, like.dtype(), group);
  const Tensor first =
      unsqueeze(cast(iota(builder, group_count(examples, group)), like.dtype()), 1) * size;
  const Tensor example = cast(iota(builder, examples), like.dtype());
  const Tensor before_end = cast(less(example, first + size), like.dtype());
  return before_end - cast(less(example, first), like.dtype());
}

// Sums and means over the groups of tensors shaped as x. The backward ops' decompositions start
// again from x rather than from the saved statistics, so that a second derivative sees how those
// depend on x.
class Groups {
 public:
  Groups(Tensor x, const Attributes& attributes)
      : shape_(x.shape()), members_(membership(x, x.size(0), attributes.dim("group"))) {
    elements_ = row_sum(members_) * size_scalar(x.builder(), x.dtype(), pixels_of(x));
    mean = total(x) / elements_;
    const Tensor centred = x - spread(mean);
    variance = total(centred * centred) / elements_;
    deviation = spread(sqrt(variance + attributes.real("epsilon")));
    normalised = centred / deviation;
  }

  Tensor total(Tensor t) const { return matmul(members_, sum(t, 2, t.rank())); }
  Tensor mean_of(Tensor t) const { return spread(total(t) / elements_); }

  // [channels] or [batch, channels], with the axes that broadcast it to x.
  Tensor padded(Tensor t) const {
    Shape shape = t.shape();
    shape.resize(shape.size() + shape_.size() - 2, 1);
    return reshape(t, shape);
  }

  Tensor mean, variance, deviation, normalised;

 private:
  Tensor spread(Tensor statistic) const { return padded(matmul(transpose(members_), statistic)); }

  Shape shape_;
  Tensor members_, elements_;
};

Tensors gradient(const Backward& b) {
  const Tensor dy = b.gradients[0], x = b.inputs[0], mean = b.outputs[1], variance = b.outputs[2];
  const Tensors sums = b.builder.apply("batch_norm_sums", {dy, x, mean, variance}, b.attributes);
  const Tensor dx = b.builder.apply_one(
      "batch_norm_backward", {dy, x, b.inputs[1], mean, variance, sums[0], sums[1]}, b.attributes);
  return {dx, sum(sums[1], 0, 1), sum(sums[0], 0, 1)};
}

Op forward_op() {
  return {.name = "batch_norm",
          .arity = {3},
          .settings = {.reals = {"epsilon"}},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[0], s.attributes);
            require(s.inputs == Types{t.x, t.weight, t.weight}, kMismatch);
            return {t.x, t.statistic, t.statistic};
          },
          .works_along = along_groups,
          .gradient = gradient,
          .decompose = [](const Call& c) -> Tensors {
            const Groups g(c.inputs[0], c.attributes);
            const Tensor scaled = g.normalised * g.padded(c.inputs[1]);
            return {scaled + g.padded(c.inputs[2]), g.mean, g.variance};
          }};
}

Op sums_op() {
  return {.name = "batch_norm_sums",
          .arity = {4},
          .settings = {.reals = {"epsilon"}},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1], s.attributes);
            require(s.inputs == Types{t.x, t.x, t.statistic, t.statistic}, kMismatch);
            return {t.statistic, t.statistic};
          },
          .works_along = along_groups,
          .decompose = [](const Call& c) -> Tensors {
            const Groups g(c.inputs[1], c.attributes);
            return {g.total(c.inputs[0]), g.total(c.inputs[0] * g.normalised)};
          }};
}

Op backward_op() {
  return {.name = "batch_norm_backward",
          .arity = {7},
          .settings = {.reals = {"epsilon"}},
          .infer = [](const Signature& s) -> Types {
            const Operands t(s.inputs[1], s.attributes);
            require(s.inputs == Types{t.x, t.x, t.weight, t.statistic, t.statistic, t.statistic,
                                      t.statistic},
                    kMismatch);
            return {t.x};
          },
          .works_along = along_groups,
          .decompose = [](const Call& c) -> Tensors {
            const Groups g(c.inputs[1], c.attributes);
            const Tensor dy = c.inputs[0];
            const Tensor centred = dy - g.mean_of(dy);
            const Tensor residual = centred - g.normalised * g.mean_of(dy * g.normalised);
            return {residual * g.padded(c.inputs[2]) / g.deviation};
          },
          .overwrites = {{.input = 0}}};
}

Op total_op() {
  return {.name = "group_total",
          .arity = {1},
          .settings = {.sizes = {"pixels"}, .integers = {"unbiased"}},
          .infer = [](const Signature& s) -> Types {
            const TensorType& statistic = s.inputs[0];
            require(is_float(statistic.dtype) && statistic.shape.size() == 2 &&
                        statistic.shape[0] ==
                            group_count(s.attributes.dim("examples"), s.attributes.dim("group")),
                    "the statistic must be float [groups, channels]");
            return {{statistic.dtype, {statistic.shape[1]}}};
          },
          .works_along = [](const Signature&, InputAxis at) { return at.axis == 0; },
          .decompose = [](const Call& c) -> Tensors {
            const Tensor statistic = c.inputs[0];
            Tensor sizes = row_sum(
                membership(statistic, c.attributes.dim("examples"), c.attributes.dim("group")));
            if (c.attributes.flag("unbiased")) {
              const Tensor m =
                  sizes * size_scalar(c.builder, statistic.dtype(), c.attributes.dim("pixels"));
              const Tensor one = constant_like(m, 1);
              const Tensor degrees = where(less(one, m), m + -1.0, one);
              sizes = sizes * m / degrees;
            }
            return {sum(statistic * sizes, 0, 1)};
          },
          .accumulates = true};
}

}  // namespace

std::vector<Op> batch_norm_ops() {
  return {following(forward_op()), sums_op(), following(backward_op()), total_op()};
}

BatchNorm batch_norm(Tensor x, Tensor weight, Tensor bias, const Dim& group, double epsilon) {
  Builder& builder = x.builder();
  const Tensors outputs =
      builder.apply("batch_norm", {x, weight, bias},
                    Attributes().set_dim("group", group).set_real("epsilon", epsilon));
  Attributes total;
  total.set_dim("group", group).set_dim("examples", x.size(0)).set_dim("pixels", pixels_of(x));
  return {outputs[0], builder.apply_one("group_total", {outputs[1]}, total.set_dim("unbiased", 0)),
          builder.apply_one("group_total", {outputs[2]}, total.set_dim("unbiased", 1))};
}

}  // namespace pipefit
