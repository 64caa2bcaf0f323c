#pragma once

// Mixed precision. A graph is differentiated in float32, and then some of its temporaries are given
// a half type. That says only how they are stored: each is rounded once, when it is written.
// Weights, totals and the arithmetic of all kernels but the products' multiplications stay float32.
// The choice depends on the graph alone, so no plan changes it.

#include "ir/training_graph.h"

namespace pipefit {

// Does nothing unless the graph's precision is a half. It gives kFactorType to the products that
// depend on a parameter, and that type to
// - their results, but for the gradients of weights;
// - the results of ops that follow their inputs (Op::follows);
// - values that are read only as factors.
// O(nodes).
void narrow(TrainingGraph& training);

// With every half in float32 again, so that its nodes pass their shape rules.
TrainingGraph widened(TrainingGraph training);

}  // namespace pipefit
