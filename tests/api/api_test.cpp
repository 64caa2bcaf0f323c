#include <gmock/gmock.h>
#include <pipefit/pipefit.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

namespace {

using namespace pipefit;
using testing::DoubleNear;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

auto throws(const char* text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

std::vector<float> wave(int64_t count) {
  std::vector<float> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = std::sin(static_cast<float>(i * i % 97));
  return numbers;
}

std::vector<int64_t> cycle(int64_t count, int64_t classes) {
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = (i * i + i / 3) % classes;
  return ids;
}

void build_line(Layers& layers) {
  layers.squared_error(layers.linear("line", layers.input("x", {1}), 1), layers.input("y", {1}));
}

void build_transformer(Layers& layers) {
  const Tensor tokens = layers.ids("tokens", {layers.dimension("length", 12)}, 11);
  Tensor x = layers.add_positions("positions", layers.embedding("embedding", tokens, 8));
  for (const std::string block : {"first", "second"}) {
    const Tensor h = layers.layer_norm(block + ".norm", x);
    const Tensor query = layers.linear(block + ".query", h, 8);
    x = x + dropout(attention(query, h, gelu(h), 2, Mask::kCausal), 0.2) * 0.5;
  }
  layers.cross_entropy(layers.linear("head", mean(x, 1), 3), layers.ids("labels", {}, 3));
}

void build_convolutions(Layers& layers) {
  Tensor x = layers.conv2d("conv", layers.input("images", {2, 6, 6}), 4, {.size = 3, .padding = 1});
  x = max_pool(relu(layers.batch_norm("norm", x)), {.size = 2});
  x = layers.linear("hidden", flatten(x), 8);
  x = tanh(x) * sigmoid(x) - x;
  layers.cross_entropy(layers.linear("head", x, 3), layers.ids("labels", {}, 3));
}

std::vector<double> losses(const Graph& graph, const Flags& flags, const Batch& batch) {
  Trainer trainer(graph, flags);
  std::vector<double> all(10);
  for (double& loss : all) loss = trainer.step(batch);
  all.push_back(trainer.evaluate(batch).loss);
  return all;
}

void expect_to_learn_alike(const Graph& graph, const Batch& batch, Flags flags) {
  flags.insert(flags.end(), {"--batch", "8", "--lr", "0.02", "--devices", "cpu"});
  const std::vector<double> alone = losses(graph, flags, batch);
  EXPECT_LT(alone[9], 0.8 * alone[0]);
  flags.insert(flags.end(), {"--devices", "4xcpu", "--stages", "2", "--replicas", "2"});
  EXPECT_THAT(losses(graph, flags, batch), Pointwise(DoubleNear(1e-3), alone));
}

TEST(Api, AStepIsTheOneWorkedOutByHand) {
  Trainer trainer(Graph("line", build_line),
                  {"--devices", "cpu", "--batch", "2", "--optimizer", "sgd", "--lr", "0.1"});
  const float slope = trainer.weight("line.weight").at(0), bias = trainer.weight("line.bias").at(0);
  const std::vector<float> x = {1, 2}, y = {3, 5};
  const float first = slope + bias - 3, second = 2 * slope + bias - 5;
  EXPECT_NEAR(trainer.step({{"x", {x, {2, 1}}}, {"y", {y, {2, 1}}}}),
              (first * first + second * second) / 2, 1e-4);
  EXPECT_THAT(trainer.weight("line.weight").at(0),
              FloatNear(slope - 0.1F * (first + 2 * second), 1e-5));
}

TEST(Api, ATransformerOfVaryingLengthLearnsAlikeOnAnyLayout) {
  const std::vector<int64_t> tokens = cycle(40, 11), labels = cycle(8, 3);
  expect_to_learn_alike(Graph("transformer", build_transformer),
                        {{"tokens", {tokens, {8, 5}}}, {"labels", {labels, {8}}}}, {});
}

TEST(Api, AConvolutionalNetworkLearnsAlikeOnAnyLayout) {
  const std::vector<float> images = wave(576);
  const std::vector<int64_t> labels = cycle(8, 3);
  expect_to_learn_alike(Graph("convolutions", build_convolutions),
                        {{"images", {images, {8, 2, 6, 6}}}, {"labels", {labels, {8}}}},
                        {"--norm-group", "4", "--optimizer", "sgd", "--momentum", "0.9"});
}

TEST(Api, APoolMovesByItsSizeAndAConvolutionByOne) {
  Trainer trainer(Graph("convolutions", build_convolutions), {"--devices", "cpu"});
  EXPECT_EQ(trainer.weight("hidden.weight").size(), 8 * 4 * 3 * 3);
}

TEST(Api, ABatchKeepsItsTemporaries) {
  Trainer trainer(Graph("line", build_line), {"--devices", "cpu"});
  Batch kept = {{"x", {wave(4), {4, 1}}}};
  kept["y"] = {wave(4), {4, 1}};
  const std::vector<float> zeros(4), x = wave(4);  // They would take the memory that was freed.
  EXPECT_EQ(trainer.evaluate(kept).loss,
            trainer.evaluate({{"x", {x, {4, 1}}}, {"y", {x, {4, 1}}}}).loss);
}

TEST(Api, AJobThatDoesNotFitIsAPlanButNoTrainer) {
  const Flags flags = {"--devices", "cpu:64MiB", "--offload", "none"};
  const Plan refused = plan(Graph("gpt"), flags);
  EXPECT_FALSE(refused.fits);
  EXPECT_THAT(refused.json, HasSubstr("advice"));
  EXPECT_THAT([&] { Trainer(Graph("gpt"), flags); },
              testing::ThrowsMessage<DoesNotFit>(testing::StrEq(refused.text)));
  EXPECT_TRUE(plan(Graph("gpt"), {"--devices", "2xK80"}).fits);
}

TEST(Api, ResumesFromItsFolder) {
  const std::string out = testing::TempDir() + "api_test-" + std::to_string(getpid());
  const Graph graph("line", build_line);
  const std::vector<float> x = wave(4);
  Trainer first(graph, {"--devices", "2xcpu", "--out", out});
  first.step({{"x", {x, {4, 1}}}, {"y", {x, {4, 1}}}});
  const std::vector<float> trained = first.weight("line.weight");
  EXPECT_TRUE(std::filesystem::is_directory(first.save()));
  first.close();
  EXPECT_THAT([&] { first.weight("line.weight"); }, throws("closed"));
  EXPECT_TRUE(std::filesystem::exists(out + "/model.safetensors"));

  Trainer second(graph, {"--devices", "cpu", "--out", out, "--resume"});
  EXPECT_EQ(second.steps_taken(), 1);
  EXPECT_EQ(second.weight("line.weight"), trained);
  EXPECT_EQ(Trainer(graph, {"--devices", "cpu", "--weights", out}).weight("line.weight"), trained);
  std::filesystem::remove_all(out);
}

TEST(Api, NamesTheFaultsOfAGraph) {
  const auto building = [](const std::function<void(Layers&)>& build) {
    return [build] { Graph("faulty", build); };
  };
  EXPECT_THAT(building([](Layers& l) { l.input("x", {2}); }), throws("has no loss"));
  EXPECT_THAT(building([](Layers& l) { l.input("x", {-2}); }), throws("x: a size must be"));
  EXPECT_THAT(building([](Layers&) { relu(Tensor()); }), throws("relu: a tensor is empty"));
  EXPECT_THAT(
      building([](Layers& l) { l.conv2d("conv", l.input("x", {2}), 4, {}); }),
      throws("conv: it takes floats [batch, channels, height, width], not float32[batch, 2]"));
  EXPECT_THAT(building([](Layers& l) { l.cross_entropy(l.input("x", {2}), l.ids("y", {}, 3)); }),
              throws("3 classes, but there are 2 logits"));
  EXPECT_THAT(building([](Layers& l) {
                const Tensor x = l.input("x", {2});
                l.squared_error(l.linear("twice", l.linear("twice", x, 2), 2), x);
              }),
              throws("the layer 'twice' is there twice"));
  EXPECT_THAT(building([](Layers& l) {
                const Tensor y = l.ids("y", {}, 3);
                l.cross_entropy(l.input("x", {3}), y + y);
              }),
              throws("is not what ids() gave"));
  EXPECT_THAT(building([calls = 0](Layers& l) mutable {
                const Tensor x = l.input("x", {2}), y = l.linear("line", x, 2);
                l.squared_error(++calls == 1 ? relu(y) : y, x);
              }),
              throws("had relu and then squared_error"));
  Tensor kept;
  const Graph earlier("earlier", [&](Layers& l) {
    kept = l.input("x", {2});
    l.squared_error(l.linear("line", kept, 2), kept);
  });
  EXPECT_THAT([&] { relu(kept); }, throws("left from an earlier call"));
  EXPECT_THAT([] { Graph("gtp"); }, throws("Did you mean gpt?"));
}

TEST(Api, NamesTheFaultsOfFlagsAndBatchesAndGoesOn) {
  const Graph graph("line", build_line);
  EXPECT_THAT([&] { plan(graph, {"--bacth", "2"}); }, throws("Did you mean --batch?"));
  EXPECT_THAT([&] { Trainer(graph, {"--lr-schedule", "cosine"}); }, throws("needs --steps"));
  Trainer trainer(graph, {"--devices", "cpu"});
  const std::vector<float> x = wave(4);
  const auto stepping = [&](const std::vector<int64_t>& shape) {
    return [&, shape] { trainer.step({{"x", {x, shape}}, {"y", {x, {4, 1}}}}); };
  };
  EXPECT_THAT(stepping({8, 1}), throws("x has 4 elements, but its shape is [8, 1]"));
  EXPECT_THAT(stepping({-4, -1}), throws("x has 4 elements"));
  EXPECT_THAT(stepping({4}), throws("x has the shape [4]"));
  EXPECT_THAT([&] { trainer.weight("line.wieght"); }, throws("Did you mean line.weight?"));
  EXPECT_THAT([&] { trainer.step({{"xx", {x, {4, 1}}}}); }, throws("no input 'xx'"));
  stepping({4, 1})();
  EXPECT_EQ(trainer.steps_taken(), 1);
}

}  // namespace
