#pragma once

#include <vector>

#include "partition/lower/stage.h"
#include "partition/plan.h"

namespace pipefit {

// The moment of a step at which most bytes are live.
struct Peak {
  Bytes bytes = 0;
  std::vector<NamedBytes> activations;  // Each with all its copies.
};

// Gives every buffer of the stage its address. Those that last for the run come first, in their
// order. An output takes over an input that dies with it wherever the op allows.
Peak place_buffers(LoweredStage& stage, int in_flight);

}  // namespace pipefit
