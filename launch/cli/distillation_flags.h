#pragma once

#include "launch/job/options.h"

namespace CLI {
class App;
}

namespace pipefit {

void add_distillation_flags(CLI::App& app, JobOptions& options);

// After parsing. It leaves a distillation only if its flags were given, and then sets the defaults
// that differ from those of training. Throws InputError if one of the three sizes is missing.
void complete_distillation(const CLI::App& app, JobOptions& options);

}  // namespace pipefit
