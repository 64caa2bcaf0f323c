#pragma once

// Ops that make a new tensor out of nothing, or out of pieces.

#include "ir/builder.h"

namespace pipefit {

// "fill" {dtype, shape, value}: every element is `value`, in any type.
Tensor fill(Builder& builder, const TensorType& type, double value);

// `value` in the type and shape of `like`. It takes the memory of one element.
Tensor constant_like(Tensor like, double value);

// "size" {dtype, size}: a scalar that holds the size, in any type.
Tensor size_scalar(Builder& builder, DType dtype, const Dim& size);

// "iota" {size}: 0, 1, 2 and so on, as int64[size].
Tensor iota(Builder& builder, const Dim& size);

// "concat" {axis}: the pieces side by side. Any one type, any strides; a piece may be empty.
Tensor concat(const Tensors& pieces, int axis);

}  // namespace pipefit
