#pragma once

#include "ir/builder.h"

namespace pipefit {

// "matmul" (a, b, bias?): [m, k] x [k, n], or [g, m, k] x [g, k, n], plus a dense bias [n].
// Each matrix is row-major or column-major, with a leading dimension at least its width; the stride
// of an axis of size 1 may be anything. The stride of g may be 0. Accumulates.
// a and b may be halves. The bias and the result are then float32, unless the op has {dtype}: such
// a result is of their type, and does not accumulate. The function takes any number of equal
// leading axes.
Tensor matmul(Tensor a, Tensor b, Tensor bias = {});

// With the attribute kPanels, a is [m, k], neither is a half, and b lies in dense panels of
// columns, as [n / kPanelColumns, k, kPanelColumns]. The planner adds it, after differentiation.
inline constexpr const char* kPanels = "panels";
inline constexpr int64_t kPanelColumns = 64;

// x [..., in] times the transpose of weight [out, in], as in PyTorch.
Tensor linear(Tensor x, Tensor weight, Tensor bias = {});

}  // namespace pipefit
