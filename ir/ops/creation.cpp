#include "ir/ops/creation.h"

#include "ir/ops/axes.h"
#include "ir/ops/families.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

Types infer_concat(const Signature& s) {
  TensorType type = s.inputs[0];
  const size_t axis = named_axis(s);
  Dim total;
  for (const TensorType& piece : s.inputs) {
    require(piece.shape.size() == type.shape.size(), "the pieces must have one rank");
    type.shape[axis] = piece.shape[axis];
    require(piece == type, "the pieces may differ only along the axis");
    total = total + piece.shape[axis];
  }
  type.shape[axis] = total;
  return {type};
}

Tensors concat_gradient(const Backward& b) {
  const auto axis = static_cast<int>(b.attributes.integer("axis"));
  Shape sizes;
  for (const Tensor& piece : b.inputs) sizes.push_back(piece.size(axis));
  return split(b.gradients[0], axis, sizes);
}

}  // namespace

std::vector<Op> creation_ops() {
  return {
      {.name = "fill",
       .settings = {.reals = {"value"}},
       .infer = [](const Signature& s) -> Types {
         return {{s.attributes.dtype("dtype"), s.attributes.dims("shape")}};
       }},
      {.name = "size",
       .infer = [](const Signature& s) -> Types {
         require(s.attributes.dims("size").size() == 1, "the size must be one integer");
         return {{s.attributes.dtype("dtype"), {}}};
       }},
      {.name = "iota",
       .infer = [](const Signature& s) -> Types {
         return {{DType::kInt64, {s.attributes.dim("size")}}};
       }},
      {.name = "concat",
       .arity = {1, Op::kMany},
       .infer = infer_concat,
       .accepts = any_layout,
       .works_along = along_named_axis,
       .gradient = concat_gradient},
  };
}

Tensor fill(Builder& builder, const TensorType& type, double value) {
  return builder.apply_one("fill", {},
                           Attributes()
                               .set_dtype("dtype", type.dtype)
                               .set_dims("shape", type.shape)
                               .set_real("value", value));
}

Tensor constant_like(Tensor like, double value) {
  return broadcast(fill(like.builder(), {like.dtype(), {}}, value), like.shape());
}

Tensor size_scalar(Builder& builder, DType dtype, const Dim& size) {
  return builder.apply_one("size", {},
                           Attributes().set_dtype("dtype", dtype).set_dim("size", size));
}

Tensor iota(Builder& builder, const Dim& size) {
  return builder.apply_one("iota", {}, Attributes().set_dim("size", size));
}

Tensor concat(const Tensors& pieces, int axis) {
  const Tensor first = pieces.at(0);
  if (pieces.size() == 1) return first;
  return first.builder().apply_one("concat", pieces,
                                   Attributes().set_dim("axis", first.axis(axis)));
}

}  // namespace pipefit
