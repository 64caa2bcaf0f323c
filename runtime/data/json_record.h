#pragma once

#include <string_view>

#include "runtime/data/record.h"

namespace pipefit {

// One line of JSON: an object with inputs by name, or a list for the first input that cannot be
// made from another. Other keys are ignored, and null is like a missing key. Throws InputError, to
// which the caller adds the place.
Record parse_record(std::string_view line, const Schema& schema);

// The keys of a line that parse_record ignores, although they have lists.
std::vector<std::string> ignored_lists(std::string_view line, const Schema& schema);

}  // namespace pipefit
