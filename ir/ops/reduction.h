#pragma once

// Reductions of a dense tensor over the axes [begin, end), which the result does not have.
// A kernel sees its input as [outer, reduced, inner].

#include "ir/builder.h"

namespace pipefit {

// "sum" {begin, end}. Of floats or int64. Accumulates (floats only).
Tensor sum(Tensor x, int begin, int end);
Tensor sum_all(Tensor x);

// "max" {begin, end}: of floats or int64. NaN if any element is. Ties share the gradient.
Tensor max(Tensor x, int begin, int end);

// "argmax" {begin, end}: of floats or int64. The int64 place in `reduced` of the first NaN, or else
// of the first largest element.
Tensor argmax(Tensor x, int begin, int end);

// "sum_squares": the scalar sum of x * x, with an error that hardly grows with the size of x.
// Accumulates.
Tensor sum_squares(Tensor x);

// Over the last axis, which stays with size 1.
Tensor row_sum(Tensor x);
Tensor row_mean(Tensor x);
Tensor row_log_sum_exp(Tensor x);

}  // namespace pipefit
