#include <cmath>
#include <limits>

#include "ir/autodiff.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/creation.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "tests/kernels/graph_fixture.h"

namespace pipefit {
namespace {

// Values that follow from the definitions with no code of ours.
using Reference = GraphFixture;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST_F(Reference, Arithmetic) {
  const Tensor a = given({2, 1}, {6, -3}), b = given({2}, {2, -3});
  EXPECT_THAT(values_of(a + b), are_near({8, 3, -1, -6}));
  EXPECT_THAT(values_of(a - b), are_near({4, 9, -5, 0}));
  EXPECT_THAT(values_of(a * b), are_near({12, -18, -6, 9}));
  EXPECT_THAT(values_of(a / b), are_near({3, -2, -1.5, 1}));
  EXPECT_THAT(values_of(less(a, b)), are_near({0, 0, 1, 0}));
  EXPECT_THAT(values_of(where(equal(a, b), a, scale(b, 2, 1))), are_near({5, -5, 5, -3}));
}

TEST_F(Reference, Functions) {
  const Tensor x = given({2}, {1, 4});
  EXPECT_THAT(values_of(exp(x)), are_near({2.718282, 54.598150}, 1e-6));
  EXPECT_THAT(values_of(log(x)), are_near({0, 1.386294}, 1e-6));
  EXPECT_THAT(values_of(sqrt(x)), are_near({1, 2}));
  EXPECT_THAT(values_of(tanh(x)), are_near({0.761594, 0.999329}, 1e-6));
  EXPECT_THAT(values_of(erf(x)), are_near({0.842701, 1}, 1e-6));
  EXPECT_THAT(values_of(gelu(given({2}, {1, -1}))), are_near({0.841345, -0.158655}, 1e-6));
  EXPECT_THAT(values_of(relu(given({3}, {-1, 2, NAN}))),
              testing::ElementsAre(0, 2, testing::IsNan()));
}

TEST_F(Reference, CastsGoTowardZero) {
  const Tensor x = given({4}, {-2.9, -0.5, 0, 2.9});
  EXPECT_THAT(values_of(cast(x, DType::kInt64)), are_near({-2, 0, 0, 2}));
  EXPECT_THAT(values_of(cast(x, DType::kBool)), are_near({1, 1, 0, 1}));
  EXPECT_EQ(values_of(cast(x, DType::kFloat32))[3], 2.9F);
}

TEST_F(Reference, IntegersAreExactBeyondADouble) {
  const Tensor big = fill(builder, {DType::kInt64, {3}}, 0x1p60);
  const Tensor near = big + iota(builder, 3);
  EXPECT_THAT(values_of(slice(concat({big, copy(near)}, 0), 0, 3, 3) - big), are_near({0, 1, 2}));
  EXPECT_THAT(values_of(less(big, near)), are_near({0, 1, 1}));
}

TEST_F(Reference, Reductions) {
  const Tensor x = given({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, -8});
  EXPECT_THAT(values_of(sum(x, 1, 2)), are_near({4, 6, 12, -2}));
  EXPECT_THAT(values_of(max(x, 0, 2)), are_near({7, 6}));
  EXPECT_THAT(values_of(sum_squares(x)), are_near({204}));
  EXPECT_THAT(values_of(max(given({3}, {1, NAN, 2}), 0, 1))[0], testing::IsNan());
}

TEST_F(Reference, TiedMaximaShareTheGradient) {
  const Tensor x = given({3}, {2, 1, 2});
  EXPECT_THAT(values_of(gradients(max(x, 0, 1), {x})[0]), are_near({0.5, 0, 0.5}));
}

TEST_F(Reference, Linear) {
  const Tensor x = given({2, 3}, {1, 2, 3, 4, 5, 6}), weight = given({2, 3}, {1, 0, -1, 2, 1, 0});
  EXPECT_THAT(values_of(linear(x, weight, given({2}, {10, 20}))), are_near({8, 24, 8, 33}));
}

TEST_F(Reference, EmbeddingIgnoresIdsOutsideTheTable) {
  const Tensor table = given({3, 1}, {10, 20, 30});
  const Tensor rows = embedding(table, cast(given({5}, {2, -1, 0, 3, 2}), DType::kInt64));
  EXPECT_THAT(values_of(rows), are_near({30, 0, 10, 0, 30}));
  EXPECT_THAT(values_of(gradients(sum_all(rows), {table})[0]), are_near({1, 0, 2}));
}

TEST_F(Reference, EmbeddingReadsItsPaddingRowButDoesNotTrainIt) {
  const Tensor table = given({3, 1}, {10, 20, 30});
  const Tensor rows = embedding(table, cast(given({4}, {1, 2, 0, 1}), DType::kInt64), 1);
  EXPECT_THAT(values_of(rows), are_near({20, 30, 10, 20}));
  EXPECT_THAT(values_of(gradients(sum_all(rows), {table})[0]), are_near({1, 0, 1}));
}

TEST_F(Reference, LayerNormUsesTheBiasedVariance) {
  // The mean is 4, and the variance plus epsilon is 9 + 7.
  const Tensor y = layer_norm(given({2}, {1, 7}), given({2}, {4, 8}), given({2}, {1, 0}), 7);
  EXPECT_THAT(values_of(y), are_near({-2, 6}));
}

TEST_F(Reference, CrossEntropy) {
  const Tensor logits = given({3, 3}, {0, std::log(3), -kInfinity});
  const Tensor targets = cast(given({3}, {0, -100, 3}), DType::kInt64);
  const Tensor losses = cross_entropy(logits, targets);
  EXPECT_THAT(values_of(losses), are_near({std::log(4), 0, 0}));
  EXPECT_THAT(values_of(counted_targets(logits, targets)), are_near({1, 0, 0}));
  EXPECT_THAT(values_of(gradients(sum_all(losses), {logits})[0]),
              are_near({-0.75, 0.75, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_F(Reference, CountsTargetsAmongASymbolicNumberOfClasses) {
  const Tensor logits = given({4, builder.symbol("length", 3)}, {0});
  const Tensor targets = cast(given({4}, {0, 2, 3, -1}), DType::kInt64);
  EXPECT_THAT(values_of(counted_targets(logits, targets)), are_near({1, 1, 0, 0}));
}

TEST_F(Reference, AttentionOfAQueryThatSeesNoKeyIsZero) {
  const Tensor q = given({1, 2, 1, 1}, {1}), k = given({1, 2, 1, 1}, {0, 1});
  const Tensor v = given(k.shape(), {4, 8});
  for (const Tensor bias : {cast(given({2, 2}, {0, 0, 0, 1}), DType::kBool),
                            given({2, 2}, {-kInfinity, -kInfinity, -kInfinity, 5})}) {
    const Tensor y = attention(q, k, v, {.bias = bias});
    const Tensors slopes = gradients(sum_all(y), {q, v});
    EXPECT_THAT(values_of(y), are_near({0, 8}));
    EXPECT_THAT(values_of(slopes[0]), are_near({0, 0}));
    EXPECT_THAT(values_of(slopes[1]), are_near({0, 1}));
  }
}

// The mask absorbs the scores. Their gradients are 1/2 * (4 - 6) and 1/2 * (8 - 6).
TEST_F(Reference, AttentionIsUniformUnderAMaskOfTheLowestFloat) {
  const Tensor q = given({1, 1, 1, 1}, {1}), k = given({1, 2, 1, 1}, {0, 3});
  const Tensor v = given(k.shape(), {4, 8});
  const Tensor bias = given({2}, {std::numeric_limits<double>::lowest()});
  const Tensor y = attention(q, k, v, {.bias = bias});
  const Tensors slopes = gradients(sum_all(y), {q, v, bias});
  EXPECT_THAT(values_of(y), are_near({6}));
  EXPECT_THAT(values_of(slopes[0]), are_near({3}));
  EXPECT_THAT(values_of(slopes[1]), are_near({0.5, 0.5}));
  EXPECT_THAT(values_of(slopes[2]), are_near({-1, 1}));
}

TEST_F(Reference, Attention) {
  // With the default scale of 1/2 the scores are 0 and log 3, so the weights are 1/4 and 3/4.
  const Shape shape = {1, 2, 1, 4};
  const Tensor q = given(shape, {2, 0, 0, 0}), k = given(shape, {0, 0, 0, 0, std::log(3), 0, 0, 0});
  const Tensor v = given(shape, {4, 0, 0, 4, 0, 8, 0, 4});
  EXPECT_THAT(values_of(attention(q, k, v)), are_near({1, 6, 0, 4, 1, 6, 0, 4}));
  EXPECT_THAT(values_of(attention(q, k, v, {.causal = true})), are_near({4, 0, 0, 4, 1, 6, 0, 4}));
}

}  // namespace
}  // namespace pipefit
