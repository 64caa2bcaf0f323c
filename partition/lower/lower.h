#pragma once

#include "partition/plan.h"

namespace pipefit {

// Compiles any partition of the problem's chain into packed programs, whether or not they fit.
// `spare` is empty, or what each stage may spend on preparing weights (prepare.h).
Plan lower(const Problem& problem, const Partition& partition, std::span<const Bytes> spare = {});

}  // namespace pipefit
