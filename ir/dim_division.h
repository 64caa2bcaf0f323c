#pragma once

#include <optional>

#include "ir/dim.h"

namespace pipefit {

// The size q with q * divisor == numerator as polynomials, if there is one and the divisor is not
// 0.
std::optional<Dim> exact_quotient(const Dim& numerator, const Dim& divisor);

}  // namespace pipefit
