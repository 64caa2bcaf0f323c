#pragma once

#include <string_view>

#include "ir/dim.h"

namespace pipefit {

// The inverse of Dim::text(): integers, names, + - *, brackets, floor(a/b) and min(a,b), with any
// spaces between them. Throws InputError, also for a size too intricate to be a tensor's.
Dim parse_dim(std::string_view text);

// Whether a dimension may be called so: ASCII letters, digits and underscores, or any letters
// beyond ASCII, not starting with a digit.
bool is_dimension_name(std::string_view name);

}  // namespace pipefit
