#pragma once

#include <map>
#include <string>
#include <string_view>

namespace pipefit {

// Gives any bytes to some of our parsers. It returns if they were taken, and throws InputError if
// they were refused. Anything else is a fault, such as a result that does not read back the same.
using FuzzTarget = void (*)(std::string_view input);

// By the name of the folder in seeds/ that has good inputs for it.
const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace pipefit
