#pragma once

#include "kernels/cases/cases.h"

namespace pipefit::cases {

// Attention at the edges of its tiles, with every kind of mask and bias.
std::vector<OpCase> attention_cases();

}  // namespace pipefit::cases
