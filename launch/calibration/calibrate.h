#pragma once

#include "launch/job/options.h"
#include "launch/job/request.h"

namespace pipefit {

// Does what --calibrate asks for: sets the request's costs, from the cache or by measuring them.
// Every process calls this together. Throws AgreedError.
void calibrate(Calibrate wish, Request& request, World& processes);

}  // namespace pipefit
