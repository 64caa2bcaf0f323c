#pragma once

// The settings of the Python package and the C++ library, which are the command's flags.

#include <string>
#include <string_view>
#include <vector>

#include "launch/job/options.h"

namespace pipefit {

// The flags of the job, the devices and the overrides, such as {"--batch", "32", "--dim",
// "source=16..512"}. With a `run`, also --weights, --steps and those of checkpoints. Throws
// InputError.
JobOptions parse_job_flags(const std::vector<std::string>& words, RunOptions* run = nullptr);

// A message with its flags spelled as Python's keywords: --norm-group becomes `norm_group`.
std::string with_keywords(std::string_view message);

}  // namespace pipefit
