#pragma once

#include "kernels/cases/cases.h"

namespace pipefit::cases {

// The part of the list for convolution, pooling and batch norm.
std::vector<OpCase> image_cases();

// Resizing and grid sampling.
std::vector<OpCase> sampling_cases();

}  // namespace pipefit::cases
