#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"

namespace pipefit {

// The inverse of Dim::text(): integers, names, + - *, brackets, floor(a/b) and min(a,b), with any
// spaces between them. Throws InputError, also for a size too intricate to be a tensor's.
Dim parse_dim(std::string_view text);

// The names that a size depends on, each once.
std::vector<std::string> dimensions_in(const Dim& size);

// One of the products that a size is the sum of.
struct DimTerm {
  int64_t coefficient = 1;
  std::vector<std::string> factors;  // Sorted. Each is a name, a quotient or a minimum.
};
std::vector<DimTerm> terms_of(std::string_view text);  // Of what Dim::text() gave.

// Whether a dimension may be called so: ASCII letters, digits and underscores, or any letters
// beyond ASCII, not starting with a digit.
bool is_dimension_name(std::string_view name);

}  // namespace pipefit
