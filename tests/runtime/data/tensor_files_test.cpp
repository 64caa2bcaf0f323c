#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

class TensorFiles : public ScratchTest {};

struct Stored {
  std::string name, type, shape;
  std::vector<int> bytes;
};

std::string safetensors(const std::vector<Stored>& tensors) {
  std::string header, data;
  for (const auto& [name, type, shape, bytes] : tensors) {
    header += fmt::format(R"({}"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                          header.empty() ? "{" : ",", name, type, shape, data.size(),
                          data.size() + bytes.size());
    data += bytes_of(bytes);
  }
  const int size = static_cast<int>(header.size()) + 1;
  return bytes_of({size % 256, size / 256, 0, 0, 0, 0, 0, 0}) + header + "}" + data;
}

TEST_F(TensorFiles, ConvertsTypes) {
  const std::string file =
      safetensors({{"images", "BF16", "[2,2]", {0, 0, 0, 0, 0x80, 0x3f, 0, 0xc0}},
                   {"labels", "U8", "[2,1]", {3, 4}},
                   {"other", "U8", "[]", {0}}});
  const auto data = open_dataset({put("a.bin", file)}, classifier({1, 1, 2}));
  ASSERT_EQ(data->size(), 2);
  EXPECT_THAT(read_field<float>(*data, {1}, 0), ElementsAre(1, -2));
  EXPECT_THAT(read_field(*data, {1}, 1), ElementsAre(4));
}

TEST_F(TensorFiles, FilesOfAFolderMayDifferInLength) {
  put("a.safetensors", safetensors({{"input_ids", "U8", "[1,3]", {1, 2, 3}}}));
  put("b.safetensors", safetensors({{"input_ids", "I8", "[2,2]", {4, 5, 6, 7}}}));
  const auto data = open_dataset({folder}, captured_language_model(4));
  ASSERT_EQ(data->size(), 3);
  EXPECT_THAT(read_field(*data, {0}, kMask), ElementsAre(1, 1, 1));
  EXPECT_THAT(read_field(*data, {2}, kLabels, {{"sequence", 3}}), ElementsAre(6, 7, -100));
}

TEST_F(TensorFiles, NamesWhatIsWrong) {
  const auto opening = [&](const std::vector<Stored>& tensors) {
    return
        [=, this] { open_dataset({put("a.safetensors", safetensors(tensors))}, classifier({2})); };
  };
  const Stored images{"images", "U8", "[2,2]", {1, 2, 3, 4}}, labels{"labels", "U8", "[2]", {0, 1}};
  EXPECT_THAT(opening({images, {"labels", "U8", "[2]", {0, 10}}}),
              throws_with("a.safetensors, example 1", "0 to 9"));
  EXPECT_THAT(opening({images, {"labels", "U8", "[1]", {0}}}), throws_with("2 examples", "has 1"));
  EXPECT_THAT(opening({images}), throws_with("no 'labels'"));
  EXPECT_THAT(opening({{"images", "U8", "[2,1]", {1, 2}}, labels}), throws_with("[1]", "[2]"));
  EXPECT_THAT(opening({{"x", "U8", "[1]", {0}}}), throws_with("'x'", "images float32[2]"));
}

}  // namespace
}  // namespace pipefit
