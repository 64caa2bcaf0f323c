#pragma once

// The flags that choose parameters. A glob chooses those that it matches by any of their names, and
// those under a module that it matches. "@1d" chooses those of at most one axis, which are the
// biases and the weights of norms. Both throw InputError.

#include <string>
#include <vector>

#include "ir/job.h"
#include "ir/model.h"

namespace pipefit {

void freeze(Model& model, const std::vector<std::string>& globs);

// Each text is GLOB:SETTING=VALUE,... A later one overrides only the settings that it names.
void group_parameters(const std::vector<std::string>& texts, Model& model, Job& job);

}  // namespace pipefit
