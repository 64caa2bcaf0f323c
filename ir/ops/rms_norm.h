#pragma once

#include "ir/builder.h"

namespace pipefit {

// Normalisation of dense floats over the last axis, without centring. All three ops have {epsilon}.
// With n = x * rstd and rstd = 1 / sqrt(mean of x * x + epsilon):
// "rms_norm" (x, weight): n * weight, and each row's rstd.
// "rms_norm_backward" (dy, x, weight, rstd): the gradient of x.
// "rms_norm_weight_backward" (dy, x, rstd): the sum of dy * n over rows. Accumulates.
Tensor rms_norm(Tensor x, Tensor weight, double epsilon);

}  // namespace pipefit
