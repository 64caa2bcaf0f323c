#pragma once

// "fused": a chain of element-wise ops in one pass over memory. The inputs have one shape and any
// strides. Either all types are float64, or each is float32 or a half. It gives the same bits as
// its steps would one by one. The planner makes these, after differentiation.

#include <vector>

#include "ir/op.h"

namespace pipefit {

inline constexpr size_t kMostFusedInputs = 3, kMostFusedSteps = 8;

struct FusedStep {
  static constexpr int kLastResult = -1;

  const Op* op = nullptr;
  Attributes attributes;
  std::vector<int> operands;      // Numbers of inputs, or kLastResult.
  DType dtype = DType::kFloat32;  // What its result is rounded to.
};
using FusedSteps = std::vector<FusedStep>;

// Whether it can be a step, if its operands are floats.
bool can_fuse(const Op& op, const Attributes& attributes);

Attributes fused_attributes(const FusedSteps& steps);
FusedSteps fused_steps(const Attributes& attributes);

// Those of a chain that only converts its input.
Attributes conversion_to(DType dtype);

}  // namespace pipefit
