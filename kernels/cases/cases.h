#pragma once

// The one list of op cases. It drives the check of each back end against the reference, finite
// differences, and the comparison of fused ops with their decompositions.

#include <functional>
#include <string>
#include <vector>

#include "kernels/cases/case_builder.h"

namespace pipefit {

struct OpCase {
  std::string name;  // Letters, digits and underscores.
  std::function<Tensors(CaseBuilder&)> build;
  DType precision = DType::kFloat32;  // A half, if a device needs that format to run it.
  Bytes workspace = kLeastWorkspace;
};

std::vector<OpCase> op_cases();

// Builds the case's outputs and then its leaves' gradients, which bring in the backward ops.
Tensors build_with_gradients(const OpCase& op_case, CaseBuilder& builder);

}  // namespace pipefit
