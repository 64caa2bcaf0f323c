#pragma once

// Views: other ways to index a tensor's storage. They have no kernels and cost nothing, except that
// a reshape which strides cannot express starts from a dense copy.

#include "ir/builder.h"

namespace pipefit {

// "reshape" {shape}.
Tensor reshape(Tensor x, const Shape& shape);
Tensor as_rows(Tensor x);  // [..., n] as [rows, n].
Tensor unsqueeze(Tensor x, int axis);

// "permute" {axes}: axis i of the result is axis axes[i] of x.
Tensor permute(Tensor x, const Extents& axes);
Tensor transpose(Tensor x);  // Swaps the last two axes.

// "broadcast" {shape}: repeats axes of size 1. The function also adds leading axes.
Tensor broadcast(Tensor x, const Shape& shape);

// "split" {axis, sizes}: consecutive pieces that together cover the axis.
Tensors split(Tensor x, int axis, const Shape& sizes);
Tensor slice(Tensor x, int axis, const Dim& start, const Dim& length);

// "every" {axis, step}: elements 0, step, 2 * step and so on of the axis.

// "detach": the same elements, through which no gradient flows.
Tensor detach(Tensor x);

}  // namespace pipefit
