#pragma once

#include <span>
#include <string>

#include "runtime/executor.h"

namespace pipefit {

// Runs the step that is in the ports again, slowly and without the update, to find this rank's
// first kernel whose result is not finite. All ranks in use call it together. Returns a sentence
// that names the layer, or nothing if there is none or such a number came from another rank first.
std::string find_first_non_finite(Executor& executor, std::span<const Bindings> micro_batches);

}  // namespace pipefit
