#pragma once

// Over the last axis of dense floats, whose size may vary. A row that holds NaN or +infinity gives
// NaN throughout, and so does a row that is all -infinity.
//
// "softmax" {safe?}: exp(x) / sum(exp(x)). If `safe`, a row that is all -infinity gives zeros.
// "softmax_backward" (dy, y): y * (dy - sum(dy * y)).
// "log_softmax": x - log(sum(exp(x))).
// "log_softmax_backward" (dy, y): dy - exp(y) * sum(dy).

#include "ir/attributes.h"

namespace pipefit {

inline bool is_safe_softmax(const Attributes& a) { return a.has("safe") && a.flag("safe"); }

}  // namespace pipefit
