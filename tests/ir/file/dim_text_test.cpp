#include "ir/file/dim_text.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/dim_division.h"
#include "ir/error.h"
#include "tests/support/dice.h"

namespace pipefit {
namespace {

Dim random_size(Dice& dice, int depth) {
  if (depth == 0) {
    if (dice.one_in(3)) return dice.between(-4, 9);
    return Dim::symbol(dice.any_of<std::string>({"batch", "h2", "min", "floor", "größe"}));
  }
  const Dim a = random_size(dice, depth - 1), b = random_size(dice, dice.between(0, depth - 1));
  switch (dice.between(0, 5)) {
    case 0:
      return a + b;
    case 1:
      return a - b;
    case 2:
      return floor_div(a, b.is_constant() ? Dim(dice.between(1, 5)) : b);
    case 3:
      return min_of(a, b);
    default:
      return a * b;
  }
}

TEST(DimText, ReadsWhatASizeWrites) {
  for (int seed = 0; seed < 1000; ++seed) {
    Dice dice(seed);
    const Dim size = random_size(dice, dice.between(0, 4));
    ASSERT_TRUE(parse_dim(size.text()) == size) << size.text();
  }
}

TEST(DimText, ReadsWhatPeopleWrite) {
  const Dim h = Dim::symbol("h");
  EXPECT_TRUE(parse_dim(" 2 * (h - 1) + floor( h / 2 ) ") == 2 * h - 2 + floor_div(h, 2));
  EXPECT_THAT(dimensions_in(parse_dim("min(a, floor(b/2)) * a")),
              testing::UnorderedElementsAre("a", "b"));
}

TEST(DimText, RefusesAllElse) {
  std::string product = "1";
  for (int i = 0; i < 40; ++i) product += fmt::format("*(a{}+b{})", i, i);
  for (const std::string& text : std::vector<std::string>{
           "", "h+", "(h", "h)", "h/2", "2h", "1.5", "floor(h/0)", "floor(h)", "min(h)", "h w",
           "99999999999999999999", "9223372036854775807*2", std::string("h\0", 2), product,
           std::string(4000, '(') + "h" + std::string(4000, ')')}) {
    EXPECT_THROW(parse_dim(text), InputError) << text.substr(0, 40);
  }
}

TEST(DimDivision, FindsAQuotientExactlyIfThereIsOne) {
  for (int seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    const Dim a = random_size(dice, 2), b = random_size(dice, 2);
    if (b == 0) continue;
    ASSERT_TRUE(exact_quotient(a * b, b) == a) << a.text() << " and " << b.text();
    ASSERT_EQ(exact_quotient(a * b + 1, b).has_value(), b == 1 || b == -1) << b.text();
  }
}

}  // namespace
}  // namespace pipefit
