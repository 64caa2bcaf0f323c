#include "ir/sizes.h"

#include <gmock/gmock.h>

#include "ir/error.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/pooling.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Images [batch, 1, height, width] go through a window of 5 rows, and read 64 positions across.
class Sizes : public testing::Test {
 protected:
  Sizes() {
    Builder builder(model.graph);
    const Tensor x =
        builder.source(Role::kInput, "x", {DType::kFloat32, {batch, 1, height, width}});
    const Tensor positions = builder.source(Role::kWeight, "positions", {DType::kFloat32, {64}});
    slice(positions, 0, 0, height + 60);  // Nothing needs it.
    const auto scope = builder.layer("stem");
    const Tensor y =
        max_pool(x + slice(positions, 0, 0, width), {.size = {5, 1}, .stride = {2, 1}});
    model.loss = {{sum_all(y).id()}};
  }

  std::string verdict(const Bindings& dims, int64_t examples = 8,
                      Wording wording = Wording::kCommand) const {
    try {
      SizeRules(model, job, wording).check(dims, examples, "batch 12");
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  }

  const Dim batch = Dim::symbol(kBatch), height = Dim::symbol("height"),
            width = Dim::symbol("width");
  Model model{.dimensions = {{"height", 32, 100}, {"width", 32, 100}}};
  Job job{.batch = 8,
          .dims = {{"height", 32}, {"width", 48}},
          .ranges = {{"height", {2, 32}}, {"width", {16, 48}}}};
};

TEST_F(Sizes, TheEdgesOfTheRangesPass) {
  EXPECT_EQ(verdict({}), "");
  EXPECT_EQ(verdict({{"height", 5}, {"width", 16}}, 1), "");
  EXPECT_EQ(verdict({{"height", 32}, {"width", 48}}), "");
}

TEST_F(Sizes, ASizeOutsideThePlanNamesTheSettingThatCoversIt) {
  EXPECT_THAT(verdict({{"width", 49}}),
              AllOf(HasSubstr("batch 12 has width 49"), HasSubstr("--dim width=16..49.")));
  EXPECT_THAT(verdict({{"height", 40}, {"width", 15}}, 8, Wording::kPython),
              HasSubstr(R"(dims={"height": (2, 40), "width": (15, 48)})"));
  EXPECT_THAT(verdict({}, 9), HasSubstr("--batch 9"));
  EXPECT_THAT(verdict({}, 9, Wording::kPython), HasSubstr("batch=9"));
  EXPECT_THAT(verdict({}, 0), HasSubstr("no examples"));
  job.ranges["width"].listed = {16, 48};
  EXPECT_THAT(verdict({{"width", 20}}), HasSubstr("--dim width=16,20,48"));
  job.ranges.erase("width");
  EXPECT_THAT(verdict({{"width", 20}}), HasSubstr("covers only 48"));
}

TEST_F(Sizes, NoPlanIsAdvisedForASizeThatTheModelCannotTake) {
  EXPECT_THAT(verdict({{"height", 101}}), HasSubstr("the model takes 1 to 100"));
  EXPECT_EQ(verdict({{"width", 70}}),
            "batch 12 has width 70, but stem (split) would reach past the end of an axis.\n"
            "       The nearest width that works is 64.");
  EXPECT_THAT(verdict({{"height", 4}}),
              AllOf(HasSubstr("smaller than its window"), HasSubstr("height that works is 5")));
}

TEST_F(Sizes, ConditionsAreAboutEachBatch) {
  model.conditions = {{Condition::Kind::kZero, width - floor_div(width, 8) * 8, "net.py:7"},
                      {Condition::Kind::kNotZero, batch - 1}};
  EXPECT_EQ(verdict({{"width", 24}}, 2), "");
  EXPECT_THAT(verdict({{"width", 30}}), AllOf(HasSubstr("net.py:7"), HasSubstr("24 or 32")));
  EXPECT_THAT(verdict({}, 1), AllOf(HasSubstr("has 1 example"), HasSubstr("works is 2")));
}

TEST_F(Sizes, AConditionReadsAsAPersonWouldWriteIt) {
  model.conditions = {{Condition::Kind::kNotNegative, 40 - width}};
  EXPECT_THAT(verdict({}), HasSubstr("needs width <= 40."));
  model.conditions = {{Condition::Kind::kNotNegative, height * 2 - width - 30}};
  EXPECT_THAT(verdict({}), HasSubstr("needs 2*height >= width + 30."));
}

TEST_F(Sizes, AJobThatCannotRunIsRefusedAtOnce) {
  job.ranges["height"].listed = {2, 32};
  EXPECT_THAT(verdict({}), HasSubstr("the job has height 2"));
  job.ranges.clear();
  job.dims["width"] = 65;
  EXPECT_THAT(verdict({}), AllOf(HasSubstr("the job has width 65"), HasSubstr("works is 64")));
}

TEST_F(Sizes, ListedSizesMayGoInPairs) {
  model.conditions = {{Condition::Kind::kZero, width - height}};
  job.dims["height"] = 48;
  job.ranges = {{"height", {16, 48, {16, 48}}}, {"width", {16, 48, {16, 48}}}};
  EXPECT_EQ(verdict({{"height", 16}, {"width", 16}}), "");
  EXPECT_THAT(verdict({{"height", 16}}), HasSubstr("height 16 and width 48"));
}

}  // namespace
}  // namespace pipefit
