#include "ir/ops/indexing.h"

#include "ir/ops/axes.h"
#include "ir/ops/families.h"

namespace pipefit {
namespace {

int axis_of(const Call& c) { return static_cast<int>(c.attributes.integer("axis")); }

Op gather_op() {
  return {
      .name = "gather",
      .arity = {2},
      .infer = [](const Signature& s) -> Types {
        const TensorType& index = s.inputs[1];
        TensorType type = s.inputs[0];
        const size_t axis = named_axis(s);
        require(index.shape.size() == type.shape.size(), "the inputs must have one rank");
        type.shape[axis] = index.shape[axis];
        require(index == TensorType{DType::kInt64, type.shape},
                "the index must be int64, and may differ from the input only along the axis");
        return {type};
      },
      .accepts = any_layout,
      .works_along = [](const Signature& s,
                        InputAxis at) { return at.input == 0 && along_named_axis(s, at); },
      .gradient = [](const Backward& b) -> Tensors {
        return {scatter_add(b.gradients[0], axis_of(b), b.inputs[1], b.inputs[0].size(axis_of(b)))};
      }};
}

Op scatter_add_op() {
  return {.name = "scatter_add",
          .arity = {2},
          .infer = [](const Signature& s) -> Types {
            TensorType type = s.inputs[0];
            require(type.dtype != DType::kBool, "the values must be numbers");
            require(s.inputs[1] == TensorType{DType::kInt64, type.shape},
                    "the index must be int64, in the shape of the values");
            type.shape[named_axis(s)] = s.attributes.dim("size");
            return {type};
          },
          .accepts = any_layout,
          .works_along = along_named_axis,
          .gradient = [](const Backward& b) -> Tensors {
            return {gather(b.gradients[0], axis_of(b), b.inputs[1])};
          }};
}

Op cumsum_op() {
  return {.name = "cumsum",
          .arity = {1},
          .infer =
              [](const Signature& s) {
                require(s.inputs[0].dtype != DType::kBool, "the input must be numbers");
                require(
                    s.attributes.integer("reverse") == 0 || s.attributes.integer("reverse") == 1,
                    "'reverse' must be 0 or 1");
                named_axis(s);
                return s.inputs;
              },
          .works_along = along_named_axis,
          .gradient = [](const Backward& b) -> Tensors {
            return {cumsum(b.gradients[0], axis_of(b), !b.attributes.flag("reverse"))};
          }};
}

Op top_k_op() {
  return {.name = "top_k",
          .arity = {1},
          .infer = [](const Signature& s) -> Types {
            Shape shape = s.inputs[0].shape;
            require(s.inputs[0].dtype != DType::kBool && !shape.empty(),
                    "the input must be rows of numbers");
            s.attributes.flag("largest");
            shape.back() = s.attributes.dim("k");
            return {{DType::kInt64, shape}};
          },
          .works_along = along_rows<>};
}

}  // namespace

std::vector<Op> indexing_ops() { return {gather_op(), scatter_add_op(), cumsum_op(), top_k_op()}; }

Tensor gather(Tensor x, int axis, Tensor index) {
  return x.builder().apply_one("gather", {x, index}, Attributes().set_dim("axis", x.axis(axis)));
}

Tensor scatter_add(Tensor values, int axis, Tensor index, const Dim& size) {
  return values.builder().apply_one(
      "scatter_add", {values, index},
      Attributes().set_dim("axis", values.axis(axis)).set_dim("size", size));
}

Tensor cumsum(Tensor x, int axis, bool reverse) {
  return x.builder().apply_one(
      "cumsum", {x},
      Attributes().set_dim("axis", x.axis(axis)).set_dim("reverse", reverse ? 1 : 0));
}

Tensor top_k(Tensor x, const Dim& k, bool largest) {
  return x.builder().apply_one("top_k", {x},
                               Attributes().set_dim("k", k).set_dim("largest", largest ? 1 : 0));
}

}  // namespace pipefit
