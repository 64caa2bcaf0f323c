#include "runtime/data/json_lines.h"

#include "runtime/data/open.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

class JsonLines : public ScratchTest {
 protected:
  std::unique_ptr<Dataset> open(std::string_view text, Schema schema = captured_language_model(6)) {
    return open_dataset({put("a.jsonl", text)}, std::move(schema));
  }
};

TEST_F(JsonLines, PadsAndMakesMasksAndLabels) {
  const auto data = open(R"({"text": {"input_ids": ["x"]}, "input_ids": [5, 6.0, 7], "labels": null}
                            [4]
                            {"attention_mask": [false, true], "input_ids": [[9, 3]]})");
  const Bindings dims{{"sequence", 4}};
  EXPECT_THAT(read_field(*data, {0}, kInputIds, dims), ElementsAre(5, 6, 7, 9));
  EXPECT_THAT(read_field(*data, {0}, kLabels, dims), ElementsAre(5, 6, 7, -100));
  EXPECT_THAT(read_field(*data, {0}, kMask, dims), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(read_field(*data, {1}, kInputIds), ElementsAre(4, 9));  // The range's least.
  EXPECT_THAT(read_field(*data, {2}, kLabels), ElementsAre(-100, 3));
}

TEST_F(JsonLines, TheLastTokenIsOnlyALabelIfLabelsAreTheNextTokens) {
  Schema schema = captured_language_model(3);
  schema.fields[kLabels].fallback = Input::Fallback::kNextTokens;
  const auto data = open("[1, 2, 3, 4]\n[5]", schema);
  EXPECT_THAT(read_field(*data, {0}, kInputIds), ElementsAre(1, 2, 3));
  EXPECT_THAT(read_field(*data, {0}, kLabels), ElementsAre(2, 3, 4));
  EXPECT_THAT(read_field(*data, {0}, kMask), ElementsAre(1, 1, 1));
  EXPECT_THAT(read_field(*data, {1}, kLabels), ElementsAre(-100, -100));
}

TEST_F(JsonLines, TakesNestedFloatsAndScalarLabels) {
  const Schema schema{{{"x", DType::kFloat32, {Dim::symbol("rows"), 2}},
                       {"labels", DType::kInt64, {}, 3},
                       {.name = "unread", .needed = false}},
                      {{"rows", {{1, 3}, 3}}}};
  const auto data = open(R"({"x": [[0.5, 1], [-2e1, 3]], "label": 2})", schema);
  EXPECT_THAT(read_field<float>(*data, {0}, 0, {{"rows", 3}}), ElementsAre(0.5, 1, -20, 3, 0, 0));
  EXPECT_THAT(read_field(*data, {0}, 1), ElementsAre(2));
  EXPECT_THAT([&] { open(R"({"x": [[1]], "labels": 0})", schema); }, throws_with("[1, 1]"));
}

TEST_F(JsonLines, LineEndsAndPackingDoNotMatter) {
  for (const std::string& text :
       {std::string("\xef\xbb\xbf\r\n[1,2]\r\n \t\r\n\r\n[3,4]\r\n\r\n"),
        std::string("[1,2]\r[3,4]"), gzipped("[1,2]\n[3") + gzipped(",4]\n"),
        "[1,2]" + std::string(kMiB - 7, '\n') + "[3,4]"}) {
    const auto data = open(text);
    ASSERT_EQ(data->size(), 2);
    EXPECT_THAT(read_field(*data, {0}, kInputIds), ElementsAre(1, 2));
    EXPECT_THAT(read_field(*data, {1}, kInputIds), ElementsAre(3, 4));
  }
}

TEST_F(JsonLines, ABadRecordIsNamedWhenOpening) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[1, 2", "not JSON"},
      {"[1] [2]", "not JSON"},
      {"7", "single value"},
      {"[]", "is empty"},
      {"[1, \"a\"]", "a string"},
      {"[1, null]", "null"},
      {"[1.5]", "whole numbers"},
      {"[18446744073709551615]", "whole numbers"},
      {"[256]", "0 to 255"},
      {"[-100]", "0 to 255"},
      {"[1, [2]]", "differ"},
      {"[[1], 2]", "differ"},
      {std::string(9999, '['), "differ"},
      {"[[1, 2], [3, 4]]", "shape [2, 2]"},
      {"[1,2,3,4,5,6,7]", "--dim sequence=2..7"},
      {R"([{"input_ids": [1]}])", "line of its own"},
      {R"({"text": "hi"})", "no 'input_ids'"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "must agree"}};
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT([&] { open("[1]\r\n\r\n" + line + "\r\n[2]"); },
                throws_with("a.jsonl, line 3: ", cause));
  }
  EXPECT_THAT([&] { open("\n\n"); }, throws_with("no records"));
  EXPECT_THAT([&] { open("\xff\xfe[1]"); }, throws_with("UTF-8"));
}

TEST_F(JsonLines, TheAdviceHoldsTheLongestRecord) {
  const std::string seven = "[1,2,3,4,5,6,7]\n", eight = "[1,2,3,4,5,6,7,8]\n";
  EXPECT_THAT([&] { open(seven + eight + eight + seven); },
              throws_with("line 2: ", "--dim sequence=2..8"));
}

TEST_F(JsonLines, AListThatTheModelDoesNotTakeIsPointedOut) {
  EXPECT_THAT(open(R"({"id": 3, "input_ids": [1, 2], "label_ids": [[1], [2]]})")->summary(),
              testing::EndsWith("example (the model has no input 'label_ids')"));
}

TEST_F(JsonLines, ARecordBeyondWhatIsCheckedFailsWhenRead) {
  const auto data = open_json_lines({put("a.jsonl", "[1]\n[999]")}, captured_language_model(6), 4);
  EXPECT_THAT([&] { data->dims(1); }, throws_with("line 2", "999"));
}

TEST_F(JsonLines, InputsThatShareADimensionMustAgree) {
  EXPECT_THAT([&] { open(R"({"input_ids": [1], "labels": [1, 2]})", language_model(4)); },
              throws_with("'input_ids' has length 1 and 'labels' has length 2"));
}

TEST_F(JsonLines, AFolderIsItsFilesOfTheRightSplit) {
  for (int part = 100; part < 200; ++part) {
    put(fmt::format("train-{}.jsonl", part), part == 150 ? "" : fmt::format("[{}, 0]", part));
  }
  put("validation.json", "[1, 1]");
  put("test.jsonl", "[2, 2]");
  put("README.md", "A corpus");
  put("._train.jsonl", "junk");
  const Limit limit(RLIMIT_NOFILE, 64);
  const auto data = open_dataset({folder}, captured_language_model(6));
  ASSERT_EQ(data->size(), 99);
  EXPECT_THAT(read_field(*data, {50}, kInputIds), ElementsAre(151, 0));
  const auto held_out = open_dataset({folder, DataUse::kEvaluation}, captured_language_model(6));
  ASSERT_EQ(held_out->size(), 1);
  EXPECT_THAT(read_field(*held_out, {0}, kInputIds), ElementsAre(1, 1));
}

TEST_F(JsonLines, IsToldFromTextByItsContent) {
  const auto ids = open_dataset({put("a.txt", "[1, 2]\n")}, captured_language_model(2));
  EXPECT_THAT(read_field(*ids, {0}, kInputIds), ElementsAre(1, 2));
  const auto text = open_dataset({put("b.txt", "[1] See\n")}, captured_language_model(2));
  EXPECT_EQ(text->size(), 4);
  EXPECT_THAT(read_field(*text, {0}, kLabels), ElementsAre('[', '1'));
  EXPECT_THAT(read_field(*text, {0}, kMask), ElementsAre(1, 1));
}

}  // namespace
}  // namespace pipefit
