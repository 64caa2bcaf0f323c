#pragma once

#include <string_view>

#include "ir/model.h"

namespace pipefit {

// The built-in model that `text` names, such as "gpt" or "gpt:layers=24,width=512".
// Throws InputError.
Model make_builtin(std::string_view text, DType dtype = DType::kFloat32);

std::vector<std::string> builtin_names();

}  // namespace pipefit
