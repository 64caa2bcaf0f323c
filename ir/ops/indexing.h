#pragma once

// Ops that move elements along one axis. A kernel sees each operand as [outer, axis, inner].

#include "ir/builder.h"

namespace pipefit {

// "gather" (x, int64 index) {axis}: y[o, j, i] = x[o, index[o, j, i], i], or 0 for an index outside
// the axis. Any type and any strides. The inputs have equal sizes on all other axes.
Tensor gather(Tensor x, int axis, Tensor index);

// "scatter_add" (values, int64 index) {axis, size}: zeros with that size on the axis, and each
// values[o, j, i] added at [o, index[o, j, i], i] unless that is outside. The values are floats or
// int64, in the shape of the index. Any strides.
Tensor scatter_add(Tensor values, int axis, Tensor index, const Dim& size);

// "cumsum" {axis, reverse}: each element plus all before it, or all after it. Dense floats or
// int64.
Tensor cumsum(Tensor x, int axis, bool reverse = false);

// "top_k" {k, largest}: the int64 places of the k largest or smallest elements of each row of dense
// floats or int64, the most extreme first. NaN is the largest, and of equal elements the earlier
// comes first. A row that is too short goes on with the places after its end. It has no gradient,
// and the values are a gather.
Tensor top_k(Tensor x, const Dim& k, bool largest = true);

}  // namespace pipefit
