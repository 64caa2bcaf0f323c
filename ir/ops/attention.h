#pragma once

#include <optional>

#include "ir/builder.h"

namespace pipefit {

struct AttentionOptions {
  bool causal = false;          // Query i sees keys 0 to i.
  double dropout = 0;           // On the probabilities.
  std::optional<double> scale;  // Of the scores; 1 / sqrt(width) by default.
  Tensor bias;                  // Optional. It is broadcast to [batch, heads, queries, keys].
};

// Scaled dot-product attention. q is [batch, queries, heads, width]; k and v are [batch, keys,
// heads, width]. The ops have {scale, causal, biased, rate, stream}, and up to two more inputs:
// - If `biased`, a bias [batch, heads, queries, keys]. It is bool, true where a query may see a
// key,
//   or a float that is added to the scaled scores.
// - Last, the random state. It is needed unless `rate` is 0.
// A float input's last axis has adjacent elements; all other strides are free.
//
// "attention" (q, k, v): the output, shaped as q, and two numbers for each of [batch, heads,
// queries]: its peak, which is its largest score, and the log of its sum of exp(score - peak). They
// are kept apart because a mask of very negative floats makes a peak that would absorb the other.
// With kFactorType and no bias, only their sum is defined.
// A query whose scores are all -inf or hidden has zeros in all three, and passes on no gradient.
// "attention_backward" (dy, q, k, v, output, peaks, log sums): the gradients of q, k and v.
// "attention_bias_backward", of the same inputs: the gradient of a float bias. No other kernel
// stores the whole matrix of scores.
//
// Dropout draws as the op "dropout" would on probabilities [batch, heads, queries, keys].
Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options = {});

// Where the inputs of one of these ops lie: k and v follow q.
struct AttentionInputs {
  size_t q, bias;
};
inline constexpr AttentionInputs kAttentionForward = {.q = 0, .bias = 3};
inline constexpr AttentionInputs kAttentionBackward = {.q = 1, .bias = 7};

}  // namespace pipefit
