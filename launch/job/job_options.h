#pragma once

// Applying the flags of a job to a model. It throws InputError.

#include "ir/model.h"
#include "launch/job/options.h"

namespace pipefit {

Job complete_job(const JobOptions& options, const Model& model);

}  // namespace pipefit
