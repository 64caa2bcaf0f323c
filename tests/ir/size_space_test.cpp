#include "ir/size_space.h"

#include <gmock/gmock.h>

#include "tests/support/dice.h"

namespace pipefit {
namespace {

Dim random_size(Dice& dice, int depth) {
  if (depth == 0) return dice.any_of<Dim>({Dim::symbol("a"), Dim::symbol("b"), dice.between(1, 9)});
  const Dim left = random_size(dice, depth - 1);
  const Dim right = random_size(dice, depth - 1);
  return dice.any_of<Dim>({left + right, left - right, left * right, min_of(left, right),
                           floor_div(left, dice.between(2, 5))});
}

TEST(SizeSpace, ItsPeakIsTheLargestValueThatMeetsTheConditions) {
  int away_from_the_largest_sizes = 0;
  for (int seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const Dim size = random_size(dice, 3);
    const Condition condition{Condition::Kind::kNotNegative, random_size(dice, 1)};
    int64_t most = 0;
    for (int64_t a = 1; a <= 12; ++a) {
      for (int64_t b = 3; b <= 9; ++b) {
        const Bindings at = {{"a", a}, {"b", b}};
        if (condition.size.evaluate(at) >= 0) most = std::max(most, size.evaluate(at));
      }
    }
    const Bindings largest = {{"a", 12}, {"b", 9}};
    const SizeSpace::Peak peak = SizeSpace({{"a", 1}, {"b", 3}}, largest, {condition}).peak(size);
    EXPECT_EQ(peak.bound, most) << size.text();
    EXPECT_EQ(peak.at ? size.evaluate(*peak.at) : 0, most) << size.text();
    away_from_the_largest_sizes += most > std::max<int64_t>(0, size.evaluate(largest));
  }
  EXPECT_GT(away_from_the_largest_sizes, 10);
}

TEST(SizeSpace, PaddingIsLargestJustAfterAMultiple) {
  const Dim length = Dim::symbol("length");
  const Dim padding = floor_div(length + 63, 64) * 64 - length;
  const SizeSpace sizes({{"length", 16}, {kBatch, 1}}, {{"length", 1024}, {kBatch, 8}});
  EXPECT_EQ(sizes.most_bytes({DType::kFloat32, {Dim::symbol(kBatch), padding}}), 4 * 8 * 63);
}

TEST(SizeSpace, ASearchThatGivesUpStillBoundsTheSize) {
  const Dim length = Dim::symbol("length");
  const SizeSpace sizes({{"length", 1}}, {{"length", 1 << 24}});
  EXPECT_GE(sizes.peak(floor_div(length + 6, 7) * 7 - length).bound, 6);
}

}  // namespace
}  // namespace pipefit
