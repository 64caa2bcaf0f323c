#include "ir/ops/dropout.h"

#include <algorithm>

#include "ir/ops/families.h"

namespace pipefit {
namespace {

Tensor apply_dropout(Tensor x, Tensor random_state, double rate, int64_t stream,
                     const Dim& examples, const Dim& inner) {
  Attributes attributes;
  attributes.set_real("rate", rate).set_dim("stream", stream);
  attributes.set_dim("examples", examples).set_dim("inner", inner);
  return x.builder().apply_one("dropout", {x, random_state}, attributes);
}

}  // namespace

void require_dropout(double rate, const TensorType& random_state) {
  require(rate >= 0 && rate < 1, "the dropout rate must be at least 0 and below 1");
  require(random_state == TensorType{DType::kInt64, {3}}, "the random state must be int64[3]");
}

std::vector<Op> dropout_ops() {
  return {{.name = "dropout",
           .arity = {2},
           .settings = {.integers = {"stream"}},
           .infer = [](const Signature& s) -> Types {
             require(is_float(s.inputs[0].dtype), "the input must be float");
             require_dropout(s.attributes.real("rate"), s.inputs[1]);
             return {s.inputs[0]};
           },
           // A draw depends on the number of its example in the whole batch, however that is cut.
           .works_along = along_no_axis,
           .gradient =
               [](const Backward& b) {
                 return b.builder.apply("dropout", {b.gradients[0], b.inputs[1]}, b.attributes);
               },
           .overwrites = {{.input = 0}},
           .follows = true}};
}

Tensor dropout(Tensor x, double rate) {
  if (rate == 0) return x;
  const Tensor state = x.builder().random_state();
  const int64_t stream = x.builder().new_random_stream();
  const auto axis =
      std::ranges::find_if(x.shape(), [](const Dim& size) { return size.depends_on(kBatch); });
  if (axis == x.shape().end()) {
    return apply_dropout(x, state, rate, stream, 0, element_count(x.shape()));
  }
  // In an axis such as batch * sequence, the examples are taken to be outermost.
  const auto inner = element_count(std::span(axis, x.shape().end())).without_factor(kBatch);
  require(inner && !inner->depends_on(kBatch),
          "dropout: the examples cannot be told apart in " + text_of(x.shape()));
  return apply_dropout(x, state, rate, stream, Dim::symbol(kBatch), *inner);
}

Tensor dropout_by_example(Tensor x, Tensor random_state, double rate, int64_t stream) {
  return apply_dropout(x, random_state, rate, stream, x.size(0),
                       element_count(std::span(x.shape()).subspan(1)));
}

}  // namespace pipefit
