#include "ir/loss.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ir/batch_flow.h"
#include "ir/error.h"
#include "ir/ops/attention.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/creation.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/functions.h"
#include "ir/ops/indexing.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "tests/ir/cut_batch.h"

namespace pipefit {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Loss : public testing::Test, protected CutBatch {
 protected:
  // The terms must give the loss, whether or not there is mixing.
  SplitLoss checked(Tensor loss, const std::vector<Weight>& weights = {}, double slack = 1e-12) {
    const SplitLoss split = split_loss(builder, loss, weights);
    const double expected = run({loss.id()}, kWhole)[0][0];
    EXPECT_NEAR(total(split), expected, slack * (1 + std::abs(expected)));
    for (const LossTerm& term : split.terms) {
      const TensorType scalar{DType::kFloat64, {}};
      EXPECT_EQ(graph.value(term.sum).type, scalar);
      EXPECT_TRUE(term.count == kNone || graph.value(term.count).type == scalar);
    }
    EXPECT_EQ(find_mixing({.graph = graph, .loss = split.terms}).empty(), split.mixing.empty());
    return split;
  }

  // The number of terms, or 0 if there is mixing.
  size_t terms(Tensor loss) {
    const SplitLoss split = checked(loss);
    return split.mixing.empty() ? split.terms.size() : 0;
  }

  // What is said of a loss that is the mean of a function of `value`.
  std::string mixing(Tensor value) { return checked(mean(tanh(value))).mixing; }

  const Tensor errors = sum(h * h, 2, 3) * mask;  // [batch, length]
  const Tensor error = sum_all(errors), count = sum_all(mask);
  const Tensor rows = sum(h, 1, 2);  // [batch, width]
  const Tensor sigma = exp(sum_all(gain));
  const Tensor time_first = reshape(permute(h, {1, 0, 2}), {length * batch, kWidth});
};

TEST_F(Loss, MeansAndSumsSplit) {
  EXPECT_EQ(terms(mean(h)), 1);
  EXPECT_EQ(terms(error), 1);
  EXPECT_EQ(terms(error / count), 1);
  EXPECT_EQ(terms(reshape(error, {1, 1}) / reshape(count, {1})), 1);
  EXPECT_EQ(terms(error * power(count, -1)), 1);
  EXPECT_EQ(terms(error * (constant_like(count, 3) / count)), 1);
  EXPECT_EQ(terms(mean(mean(h, 0, 1))), 1);
  EXPECT_EQ(terms(mean(mean(h, 1, 3))), 1);
  EXPECT_EQ(terms(error / size(length)), 1);
  EXPECT_EQ(terms(error / size(batch) / size(length)), 1);
  EXPECT_EQ(terms(sum_all(errors / count)), 1);
  EXPECT_EQ(terms(sum_all(errors * (mask / count))), 1);
  EXPECT_EQ(terms(sum_all(matmul(transpose(rows), rows)) / size(batch)), 1);
  EXPECT_EQ(terms(mean(errors) / mean(mask)), 1);
  EXPECT_EQ(terms(sum_all(cross_entropy(h, labels)) / sum_all(counted_targets(h, labels))), 1);
}

TEST_F(Loss, APlainSumHasNoCount) {
  EXPECT_EQ(checked(error * 2.0).terms.at(0).count, kNone);
  EXPECT_EQ(checked(mean(rows, 0, 2) * size(batch * kWidth)).terms.at(0).count, kNone);
}

TEST_F(Loss, GuardedCountsSplit) {
  EXPECT_EQ(checked(error / (count + 0.5)).terms.at(0).offset, 0.5);
  EXPECT_EQ(checked(error / at_least(count, 100)).terms.at(0).least, 100);
  EXPECT_EQ(checked(error / size(batch * length - 1)).terms.at(0).offset, -1);
  EXPECT_EQ(terms(error / maximum(constant_like(count, 100), count * 2.0 + 1.0)), 1);
  EXPECT_EQ(terms(error / (at_least(count, 100) * 3.0 + 2.0)), 1);
  EXPECT_EQ(terms(error / (constant_like(count, 100) - count)), 1);
  EXPECT_EQ(terms(error / (count * size(length) + 1.0)), 1);
  const Tensor zero = constant_like(count, 0);
  EXPECT_EQ(terms(where(less(zero, count), error / count, zero)), 1);
  EXPECT_EQ(terms(where(equal(count, zero), zero, error / count)), 1);
  EXPECT_EQ(terms(error / at_least(-count + 100.0, 99)), 0);
}

TEST_F(Loss, OneInPlaceOfACountOfZeroSplitsIfItCountsTruths) {
  const Tensor zero = constant_like(count, 0), one = constant_like(count, 1);
  const auto labels_below = [&](double bound) {
    return cast(sum_all(cast(less(labels, constant_like(labels, bound)), DType::kInt64)),
                DType::kFloat64);
  };
  const Tensor some = labels_below(2), none = labels_below(-1000);
  for (const Tensor n : {some, none}) {
    EXPECT_EQ(terms(error / where(equal(n, zero), one, n)), 1);
    EXPECT_EQ(terms(error / where(less(zero, n), n, one * 0.5)), 1);
  }
  EXPECT_EQ(terms(error / where(equal(labels_below(2), zero), one, some)), 1);
  EXPECT_EQ(terms(error / where(equal(none, zero), one, some)), 0);
  EXPECT_EQ(terms(error / where(equal(some, zero), one * 1000.0, some)), 0);
  const Tensor fraction = sum_all(mask * 0.001);
  EXPECT_EQ(terms(error / where(equal(fraction, zero), one, fraction)), 0);
}

TEST_F(Loss, TheMeanOfFlatPiecesOfDifferentSizesSplits) {
  const Tensor flat =
      concat({reshape(errors, {batch * length}), reshape(rows, {batch * kWidth})}, 0);
  EXPECT_EQ(terms(mean(flat)), 1);
  EXPECT_EQ(terms(sum_all(flat) / count), 1);
  EXPECT_EQ(terms(mean(cumsum(flat, 0))), 0);
}

TEST_F(Loss, CountsAndSumsGetTheTypeOfTheWeights) {
  const Tensor integer = sum_all(cast(less(labels, constant_like(labels, 2)), DType::kInt64));
  EXPECT_EQ(terms(error / cast(integer + constant_like(integer, 1), DType::kFloat64)), 1);
  const Tensor narrow = sum_all(cast(errors, DType::kFloat32)) / cast(integer, DType::kFloat32);
  EXPECT_EQ(checked(narrow, {}, 1e-6).mixing, "");
}

TEST_F(Loss, CombinationsSplitIntoOneTermForEachDivisor) {
  const Tensor first = error / count, second = mean(rows);
  EXPECT_EQ(terms(first * 0.3 - second), 2);
  EXPECT_EQ(terms(second + mean(tanh(rows)) * 0.4), 1);
  EXPECT_EQ(terms(first + sum_squares(w) * 0.01 + 2.0), 2);
  EXPECT_EQ(terms(sum_squares(w)), 1);
  EXPECT_EQ(terms(sum_all(stack({first, second}))), 2);
  EXPECT_EQ(terms(mean(stack({first, second, error, sigma}) * gain)), 4);
  EXPECT_EQ(terms(first / (sigma * sigma) + second * sigma + log(sigma)), 3);
  EXPECT_EQ(terms(error / (sigma * count * 2.0)), 1);
}

TEST_F(Loss, ALongChainOfTermsSplits) {
  Tensor loss = mean(rows);
  for (int i = 0; i < 60; ++i) loss = (loss + loss) * 0.5;
  for (int i = 0; i < 1000; ++i) loss = loss + error / count;
  EXPECT_EQ(terms(loss), 2);
}

TEST_F(Loss, ACountMayReadOnlyWeightsThatAreNotTrained) {
  const Tensor shares = embedding(unsqueeze(exp(gain), 1), labels);
  const Tensor loss = error / sum_all(shares);
  EXPECT_THAT(checked(loss).mixing, HasSubstr("depends on weights"));
  EXPECT_THAT(checked(loss, {{.value = gain.id()}}).mixing, HasSubstr("depends on weights"));
  EXPECT_EQ(checked(loss, {{.value = gain.id(), .trainable = false}}).mixing, "");
}

TEST_F(Loss, OtherFunctionsOfTotalsMix) {
  const Tensor squares = mean(errors);
  const auto scope = builder.layer("rmse");
  const SplitLoss root = checked(sqrt(squares) * 2.0);
  EXPECT_EQ(root.mixing, "`rmse` (sqrt) is not linear in a sum over the batch");
  EXPECT_EQ(find_mixing({.graph = graph, .loss = root.terms}), root.mixing);
  EXPECT_EQ(terms(error / (sum_all(h * h) + count)), 0);
  EXPECT_EQ(terms(squares * squares), 0);
  EXPECT_EQ(terms(squares / count), 0);
  EXPECT_EQ(terms(error * size(batch)), 0);
  EXPECT_EQ(terms(sum_squares(w) / size(batch)), 0);
  EXPECT_EQ(terms(error / size(floor_div(batch, 2))), 0);
  EXPECT_EQ(terms(error / sqrt(count)), 0);
  EXPECT_EQ(terms(sum_all(sum(errors, 0, 1) / (sum(mask, 0, 1) + 1.0))), 0);
  EXPECT_EQ(terms(cast(cast(error, DType::kInt64), DType::kFloat64)), 0);
}

TEST_F(Loss, MixingLayersAreNamed) {
  const auto scope = builder.layer("head");
  EXPECT_EQ(mixing(matmul(rows, transpose(rows))),
            "`head` (matmul) compares examples with one another");
  EXPECT_THAT(mixing(rows - mean(rows, 0, 1)), HasSubstr("a value of the whole batch"));
  EXPECT_THAT(mixing(rows / size(batch)), HasSubstr("a value of the whole batch"));
  EXPECT_THAT(mixing(unsqueeze(rows, 0) - unsqueeze(rows, 1)), HasSubstr("compares"));
  EXPECT_THAT(mixing(apply("softmax", {transpose(rows)})), StartsWith("`head` (softmax)"));
  EXPECT_THAT(mixing(cumsum(rows, 0)), StartsWith("`head` (cumsum)"));
  EXPECT_THAT(mixing(max(rows, 0, 1)), StartsWith("`head` (max)"));
  EXPECT_THAT(mixing(gather(errors, 0, labels)), StartsWith("`head` (gather)"));
  EXPECT_THAT(mixing(embedding(rows, labels)), StartsWith("`head` (embedding)"));
  EXPECT_THAT(mixing(slice(rows, 0, 0, 1)), HasSubstr("picks examples"));
  EXPECT_THAT(mixing(slice(rows, 0, 1, batch - 1)), HasSubstr("picks examples"));
  EXPECT_THAT(mixing(slice(rows, 0, 0, floor_div(batch, 2))), HasSubstr("picks examples"));
  EXPECT_THAT(mixing(apply("every", {rows}, Attributes().set_dim("axis", 0).set_dim("step", 2))),
              HasSubstr("picks examples"));
  EXPECT_THAT(mixing(reshape(rows, {kWidth, batch})), HasSubstr("across examples"));
  EXPECT_THAT(mixing(time_first + as_rows(h)), HasSubstr("different examples"));
  EXPECT_THAT(mixing(cast(iota(builder, batch), DType::kFloat64)), HasSubstr("numbers"));
  EXPECT_THAT(mixing(concat({rows, w}, 0)), HasSubstr("across examples"));
  const Tensor along = reshape(rows, {1, batch, 1, kWidth});
  EXPECT_THAT(mixing(attention(along, along, along)), StartsWith("`head` (attention)"));
  EXPECT_THAT(mixing(batch_norm(rows, gain, gain, batch).y), StartsWith("`head` (batch_norm)"));
  EXPECT_THAT(mixing(batch_norm(rows, gain, gain, 2).y), StartsWith("`head` (batch_norm)"));
  EXPECT_THAT(mixing(dropout(time_first, 0.5)), HasSubstr("random"));
  const Tensor shared = reshape(w, {1, 2, 2, kWidth});
  EXPECT_THAT(mixing(attention(shared, shared, shared, {.dropout = 0.5})), HasSubstr("random"));
}

TEST_F(Loss, LayoutsThatKeepExamplesApartDoNotMix) {
  const Tensor heads = reshape(linear(time_first, w), {length, batch * 2, kWidth / 2});
  EXPECT_EQ(BatchFlow(graph).examples_in(time_first.id()), (ExampleAxis{0, length, 1}));
  EXPECT_EQ(BatchFlow(graph).examples_in(heads.id()), (ExampleAxis{1, 1, 2}));
  const Tensor q = permute(heads, {1, 0, 2});
  EXPECT_EQ(mixing(apply("softmax", {matmul(q, transpose(q))})), "");

  const Tensors twins = split(linear(concat({rows, tanh(rows)}, 0), w), 0, {batch, batch});
  EXPECT_EQ(mixing(twins[0] * twins[1] + rows), "");
  const Tensor shifted = slice(h, 1, 1, length - 1);
  EXPECT_EQ(mixing(reshape(linear(shifted, w), {batch, (length - 1) * 2, 2})), "");

  const Tensor token = broadcast(gain, {batch, 1, kWidth});
  EXPECT_EQ(mixing(concat({token, h}, 1)), "");
  EXPECT_EQ(mixing(h + slice(token, 0, 0, 1)), "");
  EXPECT_EQ(mixing(time_first * gain), "");
  EXPECT_EQ(mixing(gather(gain, 0, reshape(labels, {batch * length}))), "");
  EXPECT_EQ(mixing(dropout(h, 0.5) * dropout(gain, 0.5)), "");
  EXPECT_EQ(mixing(batch_norm(rows, gain, gain).y), "");
  EXPECT_EQ(mixing(batch_norm(as_rows(h), gain, gain, length * Dim::symbol(kNormGroup)).y), "");
  const Tensor wide = reshape(h, {batch, length, 2, 2});
  EXPECT_EQ(mixing(attention(wide, wide, wide, {.dropout = 0.5})), "");
}

TEST_F(Loss, AveragesAndLogitsAreLookedAtToo) {
  const Tensor sum = batch_norm(rows, gain, gain).mean_sum;
  const Tensor of_weights = batch_norm(w, gain, gain, 4).mean_sum;
  const Tensor ranked = cumsum(h, 0);
  const std::vector<LossTerm> loss = {{error.id(), count.id()}};
  Model model{.graph = graph, .loss = loss, .averages = {{gain.id(), sum.id()}}};
  model.evaluation = {loss, h.id(), labels.id()};
  EXPECT_EQ(find_mixing(model), "");
  model.evaluation.logits = ranked.id();
  EXPECT_THAT(find_mixing(model), HasSubstr("cumsum"));
  model.averages[0].sum = of_weights.id();
  EXPECT_THAT(find_mixing(model), HasSubstr("group_total"));
}

TEST_F(Loss, MustBeOneFloat) {
  EXPECT_THROW(split_loss(builder, rows), InputError);
  EXPECT_THROW(split_loss(builder, sum_all(labels)), InputError);
}

}  // namespace
}  // namespace pipefit
