#pragma once

#include <functional>
#include <string_view>

#include "ir/attributes.h"

namespace pipefit::cpu {

// An element-wise op on dense floats. One with a single input does not read b. The output may be
// either input.
using FloatMap = std::function<void(float* y, const float* a, const float* b, int64_t count)>;
FloatMap float_map(std::string_view op, const Attributes& attributes);

}  // namespace pipefit::cpu
