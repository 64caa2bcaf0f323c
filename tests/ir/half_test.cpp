#include "ir/half.h"

#include <gtest/gtest.h>

#include <cmath>

namespace pipefit {
namespace {

struct HalfFormat {
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);
  int fraction_bits, bias;
};

class Half : public testing::TestWithParam<HalfFormat> {
 protected:
  static uint16_t infinity() {
    return 0x7fff >> GetParam().fraction_bits << GetParam().fraction_bits;
  }

  // By the definition, and as if infinity were the next power of two.
  static double size_of_bits(int bits) {
    const auto [widen, narrow, fraction_bits, bias] = GetParam();
    const int exponent = bits >> fraction_bits, fraction = bits - (exponent << fraction_bits);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  }
};

TEST_P(Half, EveryNumberConvertsExactlyBothWays) {
  for (int bits = 0; bits < infinity(); ++bits) {
    for (const int sign : {0, 0x8000}) {
      const float value = GetParam().widen(bits | sign);
      ASSERT_EQ(value, std::copysign(size_of_bits(bits), -sign)) << bits;
      ASSERT_EQ(GetParam().narrow(value), bits | sign);
    }
  }
}

TEST_P(Half, RoundsToTheNearestAndTiesToEven) {
  for (int bits = 0; bits < infinity(); ++bits) {
    const auto tie = static_cast<float>((size_of_bits(bits) + size_of_bits(bits + 1)) / 2);
    ASSERT_EQ(GetParam().narrow(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(GetParam().narrow(tie), bits + bits % 2);
    ASSERT_EQ(GetParam().narrow(std::nextafter(tie, INFINITY)), bits + 1);
  }
}

TEST_P(Half, KeepsWhatIsNotFinite) {
  const auto [widen, narrow, fraction_bits, bias] = GetParam();
  EXPECT_EQ(widen(narrow(-INFINITY)), -INFINITY);
  EXPECT_EQ(widen(narrow(3.4e38F)), INFINITY);
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU})
    EXPECT_TRUE(std::isnan(widen(narrow(float_of_bits(nan)))));
}

INSTANTIATE_TEST_SUITE_P(Formats, Half,
                         testing::Values(HalfFormat{from_bfloat16, to_bfloat16, 7, 127},
                                         HalfFormat{from_float16, to_float16, 10, 15}),
                         [](const auto& format) { return format.index == 0 ? "bf16" : "fp16"; });

}  // namespace
}  // namespace pipefit
