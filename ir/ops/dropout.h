#pragma once

#include "ir/builder.h"

namespace pipefit {

// "dropout" (x, random state) {rate, stream, examples, inner}: x / (1 - rate) where an element is
// kept, else 0. The dense x is seen as [outer, examples, inner], and element (o, e, i) is kept if
//   random_bits(example_key(state, stream, e), o * inner + i) >= dropout_threshold(rate).
// With `examples` 0, x belongs to no example: element i draws random_bits(stream_key(...), i).
// No mask is stored; the gradient is the same op on the same stream.
//
// With the optional flag {uniform}, x is multiplied by the draw itself instead, as the number
// (its top 23 bits + 0.5) / 2^23. The rate is then only a switch: at 0, that number is 0.5.
Tensor dropout(Tensor x, double rate);

// The op on a given stream, for x whose first axis is the examples.
Tensor dropout_by_example(Tensor x, Tensor random_state, double rate, int64_t stream);

// For the shape rules of ops with dropout.
void require_dropout(double rate, const TensorType& random_state);

}  // namespace pipefit
