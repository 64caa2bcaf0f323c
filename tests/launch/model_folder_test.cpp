#include "launch/files/model_folder.h"
#include "ir/file/graph_file.h"
#include "launch/cli/settings.h"
#include "models/builtin.h"
#include "tests/runtime/data/scratch.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

// Has all weights but one, each a function of its place.
struct Counting : WeightSource {
  bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const override {
    if (weight.name == lacks) return false;
    largest_piece = std::max(largest_piece, out.size());
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = static_cast<std::byte>((offset + i + weight.name.size()) % 251);
    }
    return true;
  }

  std::string lacks;
  mutable size_t largest_piece = 0;
};

class ModelFolder : public ScratchTest {
 protected:
  // As a captured model: all is stored. The first weight is tied, and the second a constant.
  static Model stored(const std::string& settings) {
    Model model = make_builtin("gpt:layers=1,width=8,heads=1,context=4,tied=1," + settings);
    for (Weight& weight : model.weights) weight.initializer = {Initializer::Kind::kStored};
    model.weights[1].kind = Weight::Kind::kConstant;
    model.weights[1].trainable = false;
    return model;
  }

  std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      files[entry.path().filename()] = contents_of(entry.path());
    }
    return files;
  }

  auto has_files(const auto&... names) const { return ElementsAre(testing::Key(names)...); }

  Counting source;
};

TEST_F(ModelFolder, GivesBackWhatWasSavedInPieces) {
  const Model model = stored("vocab=40000");
  save_model_folder(folder / "new" / "model", model, &source);
  EXPECT_EQ(source.largest_piece, kMiB);

  const OpenedModel opened = open_model(folder / "new" / "model");
  EXPECT_EQ(graph_json(opened.model), graph_json(model));
  const OpenedWeights weights = open_weights(opened.model, opened.origin);
  EXPECT_EQ(weights.note, "");
  for (const Weight& weight : model.weights) {
    const Value& value = model.graph.value(weight.value);
    const StoredWeight asked{.name = value.name, .data = {.type = value.type}};
    std::vector<std::byte> expected(value.type.bytes({}) - 4), found(expected.size());
    source.read(asked, 4, expected);
    EXPECT_TRUE(weights.source->read(asked, 4, found));
    EXPECT_TRUE(found == expected) << value.name;
  }
}

TEST_F(ModelFolder, ASaveThatFailsLeavesTheOldFolder) {
  save_model_folder(folder, stored("vocab=5"), &source);
  const auto before = contents();
  source.lacks = "2.0.bias";
  EXPECT_THAT([&] { save_model_folder(folder, stored("vocab=6"), &source); },
              throws_with("2.0.bias"));
  EXPECT_TRUE(contents() == before);
}

TEST_F(ModelFolder, NoOldWeightsStayBesideANewGraph) {
  put("config.json", "{}");
  save_model_folder(folder, stored("vocab=5"), &source);
  EXPECT_THAT(contents(), has_files("config.json", kConstantsFile, kGraphFile, kStateFile));
  save_model_folder(folder, stored("vocab=6"), nullptr);
  EXPECT_THAT(contents(), has_files("config.json", kGraphFile));
}

TEST_F(ModelFolder, AModelWithoutWeightsDoesNotRemoveADownload) {
  put(kStateFile, "precious");
  EXPECT_THAT([&] { save_model_folder(folder, stored("vocab=5"), nullptr); },
              throws_with("--weights"));
  EXPECT_THAT(contents(), has_files(kStateFile));
}

TEST(JobFlags, AreReadFromWordsWithTheCommandsChecks) {
  const JobOptions options = parse_job_flags(
      {"--batch", "3", "--freeze", "a", "--freeze=b.*", "--dim", "n=2,4", "--batch", "5"});
  EXPECT_EQ(options.job.batch, 5);
  EXPECT_THAT(options.frozen, ElementsAre("a", "b.*"));
  EXPECT_THAT(options.dims, ElementsAre("n=2,4"));
  EXPECT_THAT([] { parse_job_flags({"--lr", "-1"}); }, throws_with("--lr must be"));
  EXPECT_THAT([] { parse_job_flags({"--stage", "2"}); }, throws_with("Did you mean --stages?"));
  EXPECT_EQ(with_keywords("--norm-group, --dim n=2 in a--b -- or --lr"),
            "`norm_group`, `dims` n=2 in a--b -- or `lr`");
}

}  // namespace
}  // namespace pipefit
