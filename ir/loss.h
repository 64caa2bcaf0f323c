#pragma once

// Turns a loss that is written for a whole batch into terms that add up over micro-batches.

#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/model.h"

namespace pipefit {

struct SplitLoss {
  std::vector<LossTerm> terms;
  std::string mixing;  // See Model::mixing. If it is set, the terms hold only for a whole batch.
};

// `loss` has one float element. The terms' sums and counts are appended to its graph, as scalars of
// the float type that most of the graph's weights have. Throws InputError if it is no such value.
// Give it the model's `weights`: a count may read those that it knows are not trained, such as the
// weights of classes.
SplitLoss split_loss(Builder& builder, Tensor loss, const std::vector<Weight>& weights = {});

// What Model::mixing must say of the model's losses, outputs, running averages and logits. Empty if
// all of them add up over any cut of the batch into whole norm groups.
std::string find_mixing(const Model& model);

// What the term's sum is multiplied by, given the total of its count if it has one.
Tensor share_of(Builder& builder, DType dtype, const LossTerm& term, Tensor count);

}  // namespace pipefit
