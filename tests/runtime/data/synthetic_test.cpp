#include <gmock/gmock.h>

#include <map>
#include <set>

#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"

namespace pipefit {
namespace {

using namespace testing;

std::unique_ptr<Dataset> mixed(int64_t seed) {
  return open_dataset({.path = "synthetic", .seed = seed},
                      {{{"image", DType::kFloat32, {10, 20}},
                        {"image64", DType::kFloat64, {200}},
                        {"class", DType::kInt64, {200}, 3},
                        {"other class", DType::kInt64, {200}, 3},
                        {"flag", DType::kInt64, {200}},
                        {"choice", DType::kBool, {200}},
                        {"pixel_mask", DType::kBool, {200}}}});
}

template <class T>
std::set<T> distinct(size_t field) {
  const std::vector<T> values = read_field<T>(*mixed(0), {0}, field);
  return {values.begin(), values.end()};
}

TEST(Synthetic, EachFieldCoversItsRange) {
  EXPECT_THAT(distinct<float>(0), AllOf(Each(AllOf(Ge(-1), Lt(1))), Contains(Lt(-0.9))));
  EXPECT_THAT(distinct<double>(1), AllOf(Each(AllOf(Ge(-1), Lt(1))), Contains(Gt(0.9))));
  EXPECT_THAT(distinct<int64_t>(2), ElementsAre(0, 1, 2));
  EXPECT_THAT(distinct<int64_t>(4), ElementsAre(0, 1));
  EXPECT_THAT(distinct<uint8_t>(5), ElementsAre(0, 1));
  EXPECT_THAT(distinct<uint8_t>(6), ElementsAre(1));
}

TEST(Synthetic, IsAFunctionOfSeedExampleAndField) {
  const auto data = mixed(1);
  const int64_t last = data->size() - 1;
  const std::vector<int64_t> values = read_field(*data, {last}, 2);
  EXPECT_NE(values, read_field(*data, {0}, 2));
  EXPECT_NE(values, read_field(*data, {last}, 3));
  EXPECT_NE(values, read_field(*mixed(2), {last}, 2));
  EXPECT_EQ(values, read_field(*data, {last}, 2));
  EXPECT_EQ(values, read_field(*mixed(1), {last}, 2));
}

TEST(Synthetic, ALanguageModelCanLearnTheNextToken) {
  for (const int64_t vocabulary : {1, 17, 256, 50257}) {
    const auto data =
        open_dataset({.path = "synthetic", .seed = 3}, language_model(32, vocabulary));
    std::map<int64_t, std::set<int64_t>> successors;
    for (int64_t example = 0; example < 50; ++example) {
      const std::vector<int64_t> inputs = read_field(*data, {example}, kInputIds);
      const std::vector<int64_t> labels = read_field(*data, {example}, kLabels);
      EXPECT_TRUE(std::equal(inputs.begin() + 1, inputs.end(), labels.begin()));
      for (size_t i = 0; i < inputs.size(); ++i) successors[inputs[i]].insert(labels[i]);
    }
    const auto in_range = AllOf(Ge(0), Lt(vocabulary));
    EXPECT_THAT(successors, Each(Pair(in_range, AllOf(SizeIs(Le(4)), Each(in_range)))));
    EXPECT_GE(successors.size(), std::min<size_t>(vocabulary, 12));
  }
}

}  // namespace
}  // namespace pipefit
