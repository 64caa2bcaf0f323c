#pragma once

#include <memory>

#include "runtime/data/dataset.h"

namespace pipefit {

// Valid inputs for any model at its largest sizes, each a pure function of (seed, example, field).
// Masks are ones, floats are uniform in [-1, 1), and integers are below their classes, or 0 and 1
// if they have none. A language model gets text that it can learn: each token is one of four that
// may follow the one before. A classifier gets noisy copies of one input for each class. For
// training they are practically endless; evaluation gets a few others of the same kind.
std::unique_ptr<Dataset> make_synthetic(Schema schema, int64_t seed, DataUse use);

}  // namespace pipefit
