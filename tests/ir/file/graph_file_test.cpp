#include "ir/file/graph_file.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "ir/file/base64.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/results.h"
#include "models/builtin.h"
#include "partition/report/report.h"
#include "tests/ir/file/fixture.h"
#include "tests/support/random_job.h"

namespace pipefit {
namespace {

Model read_back(const Model& model) {
  const std::string text = graph_json(model);
  Model read = parse_graph(text, "graph.json");
  EXPECT_TRUE(graph_json(read) == text) << model.name;
  return read;
}

std::string plan_of(const Model& model, const Job& job) {
  const Plan plan = make_plan(differentiate(model), job, roomy_cluster(2), {.stages = 2});
  return report_json({model.name, model.parameter_count(), job, plan});
}

TEST(GraphFile, TheFirstVersionLoadsAndComputes) {
  const Model model = parse_graph(first_version(), "graph.json");
  EXPECT_EQ(graph_json(model), first_version());
  EXPECT_EQ(model.mixing, "");
  EXPECT_EQ(model.parameter_count(), 9);
  EXPECT_EQ(model.inputs.at(1).ignored, -100);
  EXPECT_EQ(model.inputs[1].fallback, Input::Fallback::kNextTokens);
  EXPECT_EQ(model.conditions.at(0).kind, Condition::Kind::kNotZero);
  EXPECT_EQ(model.weights.at(3).kind, Weight::Kind::kBuffer);
  EXPECT_EQ(model.loss.at(0).offset, 1e-6);
  EXPECT_EQ(model.loss[0].least, 1);

  // Tokens 0 and 1 are their own labels, and have the logits [1, 0, 0.5] and [0, 1, -0.5].
  const double expected =
      std::log(std::exp(1) + 1 + std::exp(0.5)) + std::log(1 + std::exp(1) + std::exp(-0.5)) - 2;
  EXPECT_NEAR(
      run_model(model, {model.evaluation.loss.at(0).sum}, {{kBatch, 1}, {"length", 2}})[0][0],
      expected, 1e-6);
}

TEST(GraphFile, AByteOrderMarkAndCarriageReturnsDoNoHarm) {
  std::string text = "\xef\xbb\xbf";
  for (const char letter : first_version()) text += letter == '\n' ? "\r\n" : std::string{letter};
  EXPECT_EQ(graph_json(parse_graph(text, "graph.json")), first_version());
}

TEST(GraphFile, TheBuiltInsKeepTheirPlans) {
  for (const char* name :
       {"gpt:layers=2,width=16,context=8,dropout=0.1,tied=1", "lenet",
        "seq2seq:layers=1,width=16,heads=2,ffn=16,vocab=32", "resnet:size=8,se=1"}) {
    const Model model = make_builtin(name);
    const Model read = read_back(model);
    EXPECT_EQ(read.mixing, "") << name;
    EXPECT_NE(read.evaluation.logits, kNone) << name;
    if (model.parameter_count() > 1'000'000) continue;  // It would not fit these devices.
    Job job{.batch = 4};
    for (const Dimension& dimension : model.dimensions) job.dims[dimension.name] = 8;
    EXPECT_EQ(plan_of(read, job), plan_of(model, job)) << name;
  }
}

TEST(GraphFile, ADeepModelReadsBack) {
  const Model read = read_back(make_builtin("gpt:layers=200,width=16"));
  EXPECT_GT(read.graph.node_count(), 10'000);
}

TEST(GraphFile, RandomModelsKeepTheirBitsAndTheirDropout) {
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const Model model = random_model(dice);
    const Bindings sizes = random_job(dice, model).sizes(3);
    const Model read = read_back(model);
    EXPECT_EQ(read.mixing, "") << "seed " << seed;
    EXPECT_TRUE(run_model(read, training_results(read), sizes) ==
                run_model(model, training_results(model), sizes))
        << "seed " << seed;
  }
}

TEST(GraphFile, RealsAndNamesSurviveAndUnneededNodesDoNot) {
  const std::vector<double> reals = {0.1,    -0.0,     3,         1e300, 5e-324,
                                     0x1p63, HUGE_VAL, -HUGE_VAL, NAN,   1.0 / 3};
  const std::string name = "größe \"日本\\\n\t\x01😀";
  Model model = parse_graph(first_version(), "graph.json");
  Builder builder(model.graph);
  const Tensor twin = builder.source(Role::kWeight, "ids", {DType::kFloat32, {}});
  model.weights.push_back({.value = twin.id(), .aliases = {name}});
  model.name = model.mixing = name;
  const auto scope = builder.layer(name);
  Tensor sum = builder.tensor(model.loss[0].sum) * twin;
  for (const double real : reals) sum = scale(sum, 2, real);
  model.loss[0].sum = sum.id();
  erf(sum);

  const Model read = read_back(model);
  EXPECT_EQ(read.graph.node_count(), model.graph.node_count() - 1);
  EXPECT_EQ(read.name, name);
  EXPECT_EQ(read.mixing, name);
  EXPECT_EQ(read.weights.back().aliases.at(0), name);
  NodeId id = read.graph.value(read.loss[0].sum).producer + 1 - static_cast<int>(reals.size());
  for (const double real : reals) {
    const Node& node = read.graph.node(id++);
    EXPECT_EQ(std::bit_cast<uint64_t>(node.attributes.real("shift")),
              std::bit_cast<uint64_t>(real));
    EXPECT_EQ(node.path, name);
  }
}

TEST(GraphFile, MixingIsFoundAgain) {
  std::string text = first_version();
  const std::string sum = R"("op": "sum", "in": [6])";
  text.replace(text.find(sum), sum.size(), R"("op": "max", "in": [6], "layer": "worst")");
  EXPECT_THAT(parse_graph(text, "graph.json").mixing, testing::HasSubstr("`worst` (max)"));
}

TEST(Base64, FollowsTheStandard) {
  const std::string plain = "foobar\xfb\xff";
  const std::vector<std::string> coded = {
      "",         "Zg==",     "Zm8=",         "Zm9v",        "Zm9vYg==",
      "Zm9vYmE=", "Zm9vYmFy", "Zm9vYmFy+w==", "Zm9vYmFy+/8="};
  for (size_t size = 0; size < coded.size(); ++size) {
    const auto bytes = std::as_bytes(std::span(plain)).first(size);
    EXPECT_EQ(to_base64(bytes), coded[size]);
    EXPECT_TRUE(std::ranges::equal(from_base64(coded[size]).value(), bytes));
  }
  for (const char* bad : {"Zg", "Z===", "Zg==Zg==", "Zm 9"}) EXPECT_FALSE(from_base64(bad)) << bad;
}

}  // namespace
}  // namespace pipefit
