#pragma once

// Applying the flags of a job to a model. Both throw InputError.

#include "ir/model.h"
#include "launch/options.h"

namespace pipefit {

Job complete_job(const JobOptions& options, const Model& model);

// A glob freezes the parameters that it matches by any of their names, and those under a module
// that it matches.
void freeze(Model& model, const std::vector<std::string>& globs);

}  // namespace pipefit
