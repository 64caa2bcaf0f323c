#pragma once

#include "kernels/cases/cases.h"

namespace pipefit::cases {

// The part of the list for further functions and activations, softmax, RMS norm and indexing.
std::vector<OpCase> math_cases();

}  // namespace pipefit::cases
