#include "launch/feed.h"

#include <gmock/gmock.h>

#include <cstring>
#include <set>

#include "ir/error.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

// Example i needs a length of i + 1. Its "number" is i, and its "key" that of its augmentation.
class Numbers : public Dataset {
 public:
  explicit Numbers(int64_t bad = -1)
      : Dataset({{{"number", DType::kInt64}, {"key", DType::kInt64}},
                 {{"length", {{3, 12, {3, 5, 8, 12}}, 12}}},
                 {{Condition::Kind::kNotZero, Dim::symbol("length") - 5}}}),
        bad_(bad) {}

  int64_t size() const override { return 7; }
  std::string summary() const override { return "numbers"; }
  Bindings dims(int64_t example) const override { return {{"length", example + 1}}; }
  bool is_slow() const override { return true; }

  void read(const Draw& draw, const Bindings& /*dims*/, Slots slots) const override {
    if (draw.example == bad_) reject("example {} is bad", bad_);
    const std::array<uint64_t, 2> values{uint64_t(draw.example), draw.augmentation.value_or(0)};
    for (size_t field = 0; field < 2; ++field) {
      if (slots[field].empty()) continue;
      std::memcpy(slots[field].data(), &values[field], sizeof values[field]);
      const std::scoped_lock lock(mutex_);
      reads_.emplace(draw.example, field);
    }
  }

  std::set<std::pair<int64_t, size_t>> reads() const {
    const std::scoped_lock lock(mutex_);
    return reads_;
  }

 private:
  int64_t bad_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<int64_t, size_t>> reads_;
};

std::vector<int64_t> values(const Batch& batch, const std::string& input) {
  std::vector<int64_t> all(batch.size);
  for (int64_t i = 0; i < batch.size; ++i) {
    batch.read(input, i, std::as_writable_bytes(std::span(&all[i], 1)));
  }
  return all;
}

TEST(Feed, EvaluationGivesEachExampleOnceAtTheLeastAllowedSize) {
  const Numbers data;
  Feed feed(data, 2);
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<int64_t> numbers, lengths;
    for (int64_t step = 1; step <= feed.steps_per_epoch(); ++step) {
      const Batch batch = feed.batch(step);
      std::ranges::copy(values(batch, "number"), std::back_inserter(numbers));
      lengths.push_back(batch.dims.at("length"));
      EXPECT_THAT(values(batch, "key"), testing::Each(0));
    }
    EXPECT_THAT(numbers, ElementsAre(0, 1, 2, 3, 4, 5, 6));
    EXPECT_THAT(lengths, ElementsAre(3, 8, 8, 8));  // The model's condition rules out 5.
  }
}

TEST(Feed, AugmentationDependsOnlyOnSeedEpochAndExample) {
  const Numbers data;
  const auto key_of_first = [&](const Order& order, int64_t epoch) {
    Feed feed(data, order);
    for (int64_t step = (epoch + 1) * order.steps_per_epoch();; --step) {
      const Batch batch = feed.batch(step);
      const std::vector<int64_t> numbers = values(batch, "number");
      EXPECT_EQ(numbers, order.examples(step));
      const auto found = std::ranges::find(numbers, 0);
      if (found != numbers.end()) return values(batch, "key")[found - numbers.begin()];
    }
  };
  const int64_t key = key_of_first({7, 2, 1, true}, 3);
  EXPECT_EQ(key, key_of_first({7, 5, 1, false}, 3));
  EXPECT_NE(key, key_of_first({7, 2, 1, true}, 4));
  EXPECT_NE(key, key_of_first({7, 2, 2, true}, 3));
}

TEST(Feed, ReadsAheadOnlyWhatIsInDemand) {
  const Numbers data;
  Feed feed(data, 7,
            {[](const std::string& input) { return input == "number"; },
             [](int64_t /*batch*/) { return Share{2, 2}; }});
  const Batch batch = feed.batch(1);
  EXPECT_THAT(data.reads(), ElementsAre(std::pair(2, 0), std::pair(3, 0)));
  EXPECT_EQ(batch.dims.at("length"), 8);
  EXPECT_THAT(values(batch, "number"), ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

TEST(Feed, ABadRecordFailsItsOwnStep) {
  const Numbers data(3);
  Feed feed(data, Order{7, 2, 0, false});
  EXPECT_THAT(values(feed.batch(1), "number"), ElementsAre(0, 1));
  EXPECT_THROW(feed.batch(2), InputError);
  EXPECT_THAT(values(feed.batch(3), "number"), ElementsAre(4, 5));
}

}  // namespace
}  // namespace pipefit
