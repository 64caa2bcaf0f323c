#pragma once

#include "launch/job/request.h"

namespace pipefit {

// Throws InputError if --log or --out would overwrite something that the run reads, or each other.
void check_run_paths(const RunOptions& options, const Request& request);

}  // namespace pipefit
