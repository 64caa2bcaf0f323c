#pragma once

#include "partition/chain.h"

namespace pipefit {

// Deals the evaluation's kernels to the blocks of a chain that so far has only those of training.
// No kernel comes before one that it reads, and as many bytes of weights as can be are read where
// training holds them. Any other weight gets a copy where it is read, as a tied weight does.
// O(kernels * blocks).
void place_evaluation(const TrainingGraph& training, Chain& chain);

}  // namespace pipefit
