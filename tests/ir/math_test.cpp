// Values and gradients where finite differences say nothing. The expected ones are PyTorch's.

#include <cmath>
#include <limits>

#include "ir/autodiff.h"
#include "ir/op.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "tests/kernels/graph_fixture.h"

namespace pipefit {
namespace {

using Numbers = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

auto are(const Numbers& expected) {
  return testing::Pointwise(testing::NanSensitiveDoubleEq(), expected);
}

Attributes bounds(double low, double high, int closed) {
  return Attributes().set_real("low", low).set_real("high", high).set_dim("closed", closed);
}

class Math : public GraphFixture {
 protected:
  Tensor floats(const Numbers& values) { return given({std::ssize(values)}, values); }
  Tensor integers(const Numbers& values) { return cast(floats(values), DType::kInt64); }

  // The result, and then the gradient of its sum for each input.
  void expect(const char* op, const Tensors& inputs, const std::vector<Numbers>& expected,
              const Attributes& attributes = {}) {
    SCOPED_TRACE(op + attributes.text());
    const Tensor y = builder.apply_one(op, inputs, attributes);
    EXPECT_THAT(values_of(y), are(expected[0]));
    if (expected.size() == 1) return;
    const Tensors slopes = gradients(sum_all(y), inputs);
    for (size_t i = 0; i < inputs.size(); ++i)
      EXPECT_THAT(values_of(slopes[i]), are(expected[i + 1]));
  }
};

TEST_F(Math, KinksAndSteps) {
  expect("abs", {floats({-2, 0, 3, kNan})}, {{2, 0, 3, kNan}, {-1, 0, 1, 0}});
  expect("round", {floats({-1.5, -0.5, 0.5, 1.5, 2.5})}, {{-2, 0, 0, 2, 2}, {0, 0, 0, 0, 0}});
  expect("floor", {floats({-0.5, 2, kInf})}, {{-1, 2, kInf}, {0, 0, 0}});
  for (const double slope : {0.25, 0.0, -2.0}) {
    expect("leaky_relu", {floats({-4, 0, 4})}, {{-4 * slope, 0, 4}, {slope, slope, 1}},
           Attributes().set_real("slope", slope));
  }
}

// Whether torch.clamp is closed depends on the version of PyTorch. In 2.16 it is not.
TEST_F(Math, OnlyAClosedClampPassesTheGradientAtItsBounds) {
  const Tensor x = floats({-1, 0, 3, 6, 7, kNan});
  expect("clamp", {x}, {{0, 0, 3, 6, 6, kNan}, {0, 1, 1, 1, 0, 0}}, bounds(0, 6, 1));
  expect("clamp", {x}, {{0, 0, 3, 6, 6, kNan}, {0, 0, 1, 0, 0, 0}}, bounds(0, 6, 0));
  expect("clamp", {x}, {{1, 1, 1, 1, 1, kNan}, {0, 0, 0, 0, 0, 0}}, bounds(4, 1, 1));
  // As a float, 0.1 is above the double 0.1.
  expect("clamp", {cast(floats({0}), DType::kFloat32)}, {{0.1F}, {0}}, bounds(0.1, kInf, 0));
}

TEST_F(Math, TiesShareTheGradientAndNanWins) {
  const Tensors pair = {floats({1, 2, 3, kNan, 0}), floats({2, 2, 2, 0, kNan})};
  expect("maximum", pair, {{2, 2, 3, kNan, kNan}, {0, 0.5, 1, 1, 1}, {1, 0.5, 0, 1, 1}});
  expect("minimum", pair, {{1, 2, 2, kNan, kNan}, {1, 0.5, 0, 1, 1}, {0, 0.5, 1, 1, 1}});
}

TEST_F(Math, PowersAtZero) {
  expect("pow", {floats({0, 0, 0, -2}), floats({0, 2, -1, 2})},
         {{1, 0, kInf, 4}, {0, 0, -kInf, -4}, {0, 0, -kInf, kNan}});
  const auto to = [](double exponent) { return Attributes().set_real("exponent", exponent); };
  expect("power", {floats({0, kNan})}, {{1, 1}, {0, 0}}, to(0));
  expect("power", {floats({0, -3})}, {{0, -3}, {1, 1}}, to(1));
  expect("power", {floats({0, 4, -kInf})}, {{0, 2, kNan}, {kInf, 0.25, kNan}}, to(0.5));
}

TEST_F(Math, ActivationsDoNotOverflow) {
  const Tensor x = floats({-1e4, 0, 1e4});
  expect("sigmoid", {x}, {{0, 0.5, 1}, {0, 0.25, 0}});
  expect("silu", {x}, {{0, 0, 1e4}, {0, 0.5, 1}});
  expect("gelu_tanh", {x}, {{0, 0, 1e4}, {0, 0.5, 1}});
  expect("softplus", {x}, {{0, std::log(2), 1e4}, {0, 0.5, 1}});
  EXPECT_THAT(values_of(builder.apply_one("gelu_tanh", {floats({1})})),
              are_near({0.8411919906082768}));
}

TEST_F(Math, MaskedRowsOfASoftmax) {
  const Tensor x = given({2, 3}, {5, -kInf, 5, -kInf, -kInf, -kInf});
  expect("softmax", {x}, {{0.5, 0, 0.5, kNan, kNan, kNan}});
  expect("softmax", {x}, {{0.5, 0, 0.5, 0, 0, 0}, Numbers(6)}, Attributes().set_dim("safe", 1));
  expect("log_softmax", {x}, {{-std::log(2), -kInf, -std::log(2), kNan, kNan, kNan}});
}

TEST_F(Math, IntegersAndIndices) {
  expect("floor_div", {integers({7, -7, 7, -7, -6, 5}), integers({2, 2, -2, -2, 3, 0})},
         {{3, -4, -4, 3, -2, 0}});
  const Tensor x = given({2, 3}, {1, 7, 7, 4, kNan, kNan});
  EXPECT_THAT(values_of(argmax(x, 1, 2)), are({1, 1}));
  EXPECT_THAT(values_of(argmax(x, 0, 2)), are({4}));
  const Tensor values = floats({1, 2, 4, 8}), index = integers({2, -1, 2, 4});
  EXPECT_THAT(values_of(gather(values, 0, index)), are({4, 0, 4, 0}));
  EXPECT_THAT(values_of(scatter_add(values, 0, index, 3)), are({0, 0, 5}));
  EXPECT_THAT(values_of(cumsum(values, 0)), are({1, 3, 7, 15}));
  EXPECT_THAT(values_of(cumsum(values, 0, true)), are({15, 14, 12, 8}));
}

TEST_F(Math, EveryStepsAlongAnAxisOfAnySize) {
  const Tensor x = given({builder.symbol("length", 5)}, {1, 2, 3, 4, 5});
  expect("every", {x}, {{1, 4}, {1, 0, 0, 1, 0}},
         Attributes().set_dim("axis", 0).set_dim("step", 3));
  EXPECT_THAT(
      [&] { builder.apply("every", {x}, Attributes().set_dim("axis", 0).set_dim("step", 0)); },
      throws_with("the step must be positive"));
}

TEST_F(Math, NothingFlowsThroughDetachOrIsKeptForIt) {
  const Tensor a = floats({2}), b = floats({3}), factor = a + a;
  const Tensors slopes = gradients(sum_all(detach(a * b) * factor), {a, b});
  EXPECT_THAT(values_of(slopes[0]), are({12}));
  EXPECT_FALSE(slopes[1]);
  EXPECT_FALSE(built.graph.nodes_needed_for({slopes[0].id()})[factor.value().producer]);
}

}  // namespace
}  // namespace pipefit
