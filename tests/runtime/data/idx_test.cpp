#include <set>

#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using testing::ElementsAre;
using Pixels = std::vector<int>;

class Idx : public ScratchTest {
 protected:
  // One image.
  std::unique_ptr<Dataset> open(const std::string& images, Schema schema,
                                const DataOptions& options = {}) {
    put("a-labels.idx1-ubyte", idx({1}, {7}));
    return open_dataset({.path = put("a-images.idx3-ubyte", images), .options = options},
                        std::move(schema));
  }
};

Pixels pixels(const Dataset& data, const Draw& draw = {}) {
  return levels(read_field<float>(data, draw, 0));
}

TEST_F(Idx, AFolderGivesEachUseItsOwnFiles) {
  const std::string images = idx({2, 1, 2}, {0, 51, 102, 255});
  put("train-images-idx3-ubyte.gz", gzipped(images.substr(0, 3)) + gzipped(images.substr(3)));
  put("train-labels-idx1-ubyte", idx({2}, {3, 4}));
  put("raw/t10k-images-idx3-ubyte", idx({1, 1, 2}, {1, 2}));
  put("raw/t10k-images-idx3-ubyte.gz", gzipped(idx({1, 1, 2}, {1, 2})));
  put("raw/t10k-labels-idx1-ubyte.gz", gzipped(idx({1}, {9})));

  const auto training = open_dataset({folder}, classifier({1, 1, 2}));
  ASSERT_EQ(training->size(), 2);
  EXPECT_THAT(read_field<float>(*training, {1}, 0), ElementsAre(0.4F, 1));
  EXPECT_THAT(read_field(*training, {1}, 1), ElementsAre(4));
  const auto test = open_dataset({folder, DataUse::kEvaluation}, classifier({1, 1, 2}));
  EXPECT_THAT(read_field(*test, {0}, 1), ElementsAre(9));
}

TEST_F(Idx, OtherTypesAreNotScaled) {
  const std::map<int, Pixels> minus_two{{9, {0xfe}},
                                        {11, {0xff, 0xfe}},
                                        {12, {0xff, 0xff, 0xff, 0xfe}},
                                        {13, {0xc0, 0, 0, 0}},
                                        {14, {0xc0, 0, 0, 0, 0, 0, 0, 0}}};
  for (const auto& [code, bytes] : minus_two) {
    const auto data = open(idx({1, 1, 1}, bytes, code), classifier({3, 1, 1}));
    EXPECT_THAT(read_field<float>(*data, {0}, 0), ElementsAre(-2, -2, -2)) << code;
  }
}

TEST_F(Idx, TakesTheLayoutOfTheModel) {
  const Pixels together{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const Pixels planes{1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12};
  EXPECT_EQ(pixels(*open(idx({1, 4, 1, 3}, together), classifier({3, 4, 1}))), planes);
  EXPECT_EQ(pixels(*open(idx({1, 3, 2, 2}, planes), classifier({2, 2, 3}))), together);
  EXPECT_EQ(pixels(*open(idx({1, 3, 4}, together), classifier({12}))), together);
  EXPECT_EQ(pixels(*open(idx({1, 12}, together), classifier({1, 3, 4}))), together);
}

TEST_F(Idx, NamesWhatIsWrong) {
  const auto opening = [&](const std::string& images,
                           const Schema& schema = classifier({1, 2, 2})) {
    return [=, this] { open(images, schema); };
  };
  const std::string good = idx({1, 2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(opening(good.substr(0, 19)), throws_with("a-images", "truncated"));
  EXPECT_THAT(opening(good.substr(0, 9)), throws_with("a-images", "truncated"));
  EXPECT_THAT(opening(gzipped(good).substr(0, 25)), throws_with("a-images", "truncated"));
  EXPECT_THAT(opening(idx({0xffffffff, 0xffffffff, 0xffffffff}, {})), throws_with("truncated"));
  EXPECT_THAT(opening(idx({2, 1, 1}, {1, 2})), throws_with("2 images", "1 label"));
  EXPECT_THAT(opening(good, classifier({1, 2, 2}, 7)), throws_with("example 0", "0 to 6"));
  EXPECT_THAT(opening(good, classifier({5})), throws_with("[5]", "1x2x2"));
  EXPECT_THAT(opening(good, language_model(4)), throws_with("does not take IDX"));
  EXPECT_THAT([&] { open_dataset({put("b-images", good)}, classifier({1, 2, 2})); },
              throws_with("no labels"));
  EXPECT_THAT([&] { open_dataset({folder}, classifier({1, 2, 2})); }, throws_with("several"));
}

TEST_F(Idx, ResizingIsAntialiasedAndKeepsTheCentre) {
  // Weights 3/7, 3/7 and 1/7 at the edge.
  const std::string row = idx({1, 1, 4}, {0, 70, 140, 210});
  EXPECT_THAT(pixels(*open(row, classifier({1, 1, 2}), {.resize = {{1, 2}}})),
              ElementsAre(50, 160));
  EXPECT_THAT(pixels(*open(row, classifier({1, 1, 2}))), ElementsAre(70, 140));
  EXPECT_THAT(pixels(*open(idx({1, 1, 2}, {0, 100}), classifier({1, 2, 4}))),
              ElementsAre(0, 25, 75, 100, 0, 25, 75, 100));
}

TEST_F(Idx, CropsAndFlipsOnlyWithAKey) {
  const auto data =
      open(idx({1, 1, 4}, {1, 2, 3, 4}), classifier({1, 1, 2}), {.crop = {{1, 2}}, .flip = true});
  EXPECT_THAT(pixels(*data), ElementsAre(2, 3));
  std::set<Pixels> seen;
  for (uint64_t key = 0; key < 64; ++key) seen.insert(pixels(*data, {0, key}));
  EXPECT_EQ(seen, (std::set<Pixels>{{1, 2}, {2, 1}, {2, 3}, {3, 2}, {3, 4}, {4, 3}}));
}

TEST_F(Idx, NormalisesEachChannel) {
  const std::string white = idx({1, 1, 1}, {255});
  const DataOptions options{.mean = {0, 0.5, 2}, .deviation = {0.5}};
  EXPECT_THAT(read_field<float>(*open(white, classifier({3, 1, 1}), options), {0}, 0),
              ElementsAre(2, 1, -2));
  EXPECT_THAT([&] { open(white, classifier({1, 1, 2}), options); }, throws_with("3 channels"));
}

TEST_F(Idx, TheCropChoosesAmongTheSizesOfTheModel) {
  Schema schema = classifier({1, Dim::symbol("side"), Dim::symbol("side")});
  schema.dimensions["side"] = {{2, 8}, 8};
  const std::string white = idx({1, 1, 1}, {255});
  EXPECT_EQ(open(white, schema)->dims(0).at("side"), 8);
  EXPECT_EQ(open(white, schema, {.crop = {{3, 3}}})->dims(0).at("side"), 3);
  EXPECT_THAT([&] { open(white, schema, {.crop = {{9, 9}}}); }, throws_with("--crop", "8x8"));
  EXPECT_THAT([&] { open(white, schema, {.shorter_side = 1}); }, throws_with("--resize", "2x2"));
}

}  // namespace
}  // namespace pipefit
