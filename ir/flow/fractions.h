#pragma once

// Moves divisions by counts of the whole batch to the very end of a computation.

#include <string>
#include <vector>

#include "ir/flow/divisors.h"

namespace pipefit::flow {

// weight * numerator / divisor, where the numerator is not mixed.
struct Fraction {
  Tensor numerator;
  double weight = 1;
  Divisor divisor;
};

// A value as a sum of fractions with numerators of its type, or else why it is not one.
struct Expansion {
  std::vector<Fraction> fractions;
  std::string mixing;
};

// Each rule is an identity on the whole batch. That a numerator can be computed piece by piece is
// not assumed but asked of the flow. Appends the numerators' nodes to the graph.
Expansion expand(Builder& builder, BatchFlow& flow, Divisors& divisors, ValueId value);

}  // namespace pipefit::flow
