#pragma once

// The constants of "gelu_tanh" (activation.h), apart so that GPU kernels can include them.

namespace pipefit {

constexpr double kGeluLinear = 1.5957691216057308;  // sqrt(8 / pi)
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

}  // namespace pipefit
