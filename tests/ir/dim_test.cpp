#include "ir/dim.h"

#include <array>
#include <cmath>
#include <random>

#include "tests/kernels/graph_fixture.h"
#include "tests/support/dice.h"

namespace pipefit {
namespace {

class Dims : public testing::Test {
 protected:
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
};

TEST_F(Dims, EqualPolynomialsCompareEqual) {
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a * b * 2, b * (a + a));
  EXPECT_EQ((a + 3 - a).constant(), 3);
  EXPECT_TRUE((a * 0).is_constant());
  EXPECT_NE(a, b);
  EXPECT_NE(a, a + 1);
}

TEST_F(Dims, RandomExpressionsEvaluateAsTheirNumbersDo) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  const std::vector<std::pair<Dim, int64_t>> atoms = {{a, 3}, {b, 5},   {0, 0},
                                                      {1, 1}, {-2, -2}, {a - b, -2}};
  for (int trial = 0; trial < 200; ++trial) {
    auto [dim, number] = atoms[0];
    for (int step = 0; step < 8; ++step) {
      const auto& [other, other_number] = atoms[random() % atoms.size()];
      const bool multiply = random() % 2 == 0;
      dim = multiply ? dim * other : other - dim;
      number = multiply ? number * other_number : other_number - number;
    }
    EXPECT_EQ(dim.evaluate({{"a", 3}, {"b", 5}}), number) << dim.text();
  }
}

TEST_F(Dims, DivideOnlyByAFactorOfEveryTerm) {
  EXPECT_EQ((a * b * 4 + a).without_factor("a"), b * 4 + 1);
  EXPECT_EQ((a * a).without_factor("a"), a);
  EXPECT_FALSE((a + 1).without_factor("a"));
  EXPECT_FALSE((a + b).without_factor("a"));
  EXPECT_TRUE((a * b).depends_on("b"));
  EXPECT_FALSE((a + b - b).depends_on("b"));
}

TEST_F(Dims, QuotientsRoundDown) {
  const Dim nested = floor_div(floor_div(a * 5 - 7, 3) * b + 1, 2), by_symbol = floor_div(a - 4, b);
  for (int64_t i = 0; i < 12; ++i) {
    for (int64_t j = 1; j < 5; ++j) {
      const Bindings sizes = {{"a", i}, {"b", j}};
      EXPECT_EQ(nested.evaluate(sizes), std::floor((std::floor((i * 5 - 7) / 3.0) * j + 1) / 2));
      EXPECT_EQ(by_symbol.evaluate(sizes), std::floor((i - 4.0) / j));
    }
  }
  EXPECT_THAT([&] { floor_div(a, 0); }, throws_with("divided by 0"));
}

TEST_F(Dims, QuotientsAreCanonical) {
  EXPECT_EQ(floor_div(a - 1, 2) + 1, floor_div(a + 1, 2));
  EXPECT_EQ(floor_div(a * 6 + 4, 3), a * 2 + 1);
  EXPECT_EQ(floor_div(Dim(-7), 2), -4);
  EXPECT_NE(floor_div(a, 2), floor_div(a + 1, 2));
  EXPECT_TRUE(floor_div(a, b).depends_on("b"));
  EXPECT_FALSE(floor_div(a, 2).without_factor("a"));
  EXPECT_EQ(floor_div(floor_div(a + 1, 2) + 1, 2), floor_div(a + 3, 4));
  EXPECT_EQ(floor_div(a * 2 + 1, 4), floor_div(a, 2));
  EXPECT_EQ(floor_div(a * b * 6 + a, a), b * 6 + 1);
}

// Every form that is simplified keeps its value, and stays within its bounds.
TEST_F(Dims, RandomExpressionsKeepTheirValues) {
  Dice dice(1);
  const auto below = [&](int limit) -> int64_t { return dice.between(0, limit - 1); };
  for (int round = 0; round < 2000; ++round) {
    const Bindings at = {{"a", 1 + below(40)}, {"b", 1 + below(40)}};
    Dim size = a;
    int64_t value = at.at("a");
    for (int step = 0; step < 5; ++step) {
      const Dim other = std::array{a, b, a * b, Dim(1)}[below(4)] * (1 + below(6));
      const int64_t number = other.evaluate(at);
      const std::array<std::pair<Dim, int64_t>, 5> choices = {
          {{size + other, value + number},
           {size - other, value - number},
           {size * 2, value * 2},
           {min_of(size, other), std::min(value, number)},
           {floor_div(size, other), std::floor(static_cast<double>(value) / number)}}};
      std::tie(size, value) = choices[std::min<int64_t>(below(7), 4)];
      ASSERT_EQ(size.evaluate(at), value) << size.text();
    }
    const Dim::Bounds bounds = size.bounds({{"a", 1}, {"b", 1}}, {{"a", 40}, {"b", 40}});
    ASSERT_TRUE(bounds.least <= value && value <= bounds.most) << size.text();
  }
}

TEST_F(Dims, Text) {
  EXPECT_EQ((b * a * 2 - b - 1).text(), "2*a*b-b-1");
  EXPECT_EQ((4 - a).text(), "-a+4");
}

TEST_F(Dims, RefuseWhatCannotBeEvaluated) {
  EXPECT_THAT([&] { a.constant(); }, throws_with<Error>("a varies"));
  EXPECT_THAT([&] { a.evaluate({}); }, throws_with<Error>("'a' has no value"));
  EXPECT_THAT([&] { (a * a).evaluate({{"a", int64_t{1} << 40}}); }, throws_with("over 2^50"));
}

}  // namespace
}  // namespace pipefit
