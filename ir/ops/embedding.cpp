#include "ir/ops/embedding.h"

#include <algorithm>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"

namespace pipefit {
namespace {

void require_floats_and_ids(const Signature& s) {
  require(is_float(s.inputs[0].dtype) && s.inputs[1].dtype == DType::kInt64,
          "it needs floats and int64 ids");
}

Types infer_embedding(const Signature& s) {
  require_floats_and_ids(s);
  require(s.inputs[0].shape.size() == 2, "the table must be a matrix");
  require(!s.attributes.has("padding") || s.attributes.dim("padding").is_constant(),
          "the padding row must be a constant");
  Shape shape = s.inputs[1].shape;
  shape.push_back(s.inputs[0].shape[1]);
  return {{s.inputs[0].dtype, shape}};
}

Types infer_embedding_backward(const Signature& s) {
  require_floats_and_ids(s);
  const Shape& dy = s.inputs[0].shape;
  require(!dy.empty() && std::ranges::equal(std::span(dy).first(dy.size() - 1), s.inputs[1].shape),
          "there must be one id for each row");
  return {{s.inputs[0].dtype, {s.attributes.dim("rows"), dy.back()}}};
}

// The padding row's id is exchanged for one outside the table, so no kernel knows of it.
Tensors embedding_gradient(const Backward& b) {
  Tensor ids = b.inputs[1];
  if (b.attributes.has("padding")) {
    const Tensor padding = constant_like(ids, b.attributes.integer("padding"));
    ids = where(equal(ids, padding), constant_like(ids, -1), ids);
  }
  return b.builder.apply("embedding_backward", {b.gradients[0], ids},
                         Attributes().set_dim("rows", b.inputs[0].size(0)));
}

Work rows_touched(std::span<const Extents> inputs, const Attributes&) {
  return {.elements = 3.0 * element_count(inputs[1]) * inputs[0].back()};
}

}  // namespace

std::vector<Op> embedding_ops() {
  return {
      {.name = "embedding",
       .arity = {2},
       .infer = infer_embedding,
       .works_along = [](const Signature&, InputAxis at) { return at.input == 0 && at.axis == 0; },
       .gradient = embedding_gradient,
       .work = rows_touched},
      {.name = "embedding_backward",
       .arity = {2},
       .infer = infer_embedding_backward,
       .works_along = [](const Signature& s,
                         InputAxis at) { return at.axis < std::ssize(s.inputs[1].shape); },
       .gradient = [](const Backward& b) -> Tensors {
         return {embedding(b.gradients[0], b.inputs[1])};
       },
       .work = rows_touched,
       .accumulates = true},
  };
}

Tensor embedding(Tensor table, Tensor ids, std::optional<int64_t> padding) {
  Attributes attributes;
  if (padding) attributes.set_dim("padding", *padding);
  return table.builder().apply_one("embedding", {table, ids}, attributes);
}

}  // namespace pipefit
