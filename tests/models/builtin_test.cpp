#include "models/builtin.h"

#include <gmock/gmock.h>

#include <set>

#include "ir/error.h"

namespace pipefit {
namespace {

using namespace testing;

int64_t parameters(const std::string& text) { return make_builtin(text).parameter_count(); }

auto is_refused_with(const std::string& words) {
  return ThrowsMessage<InputError>(HasSubstr(words));
}

TEST(Resnet, HasTheParameterCountsOfTorchvision) {
  const std::string imagenet = "resnet:size=224,classes=1000,depth=";
  EXPECT_EQ(parameters(imagenet + "18"), 11'689'512);
  EXPECT_EQ(parameters(imagenet + "34"), 21'797'672);
  EXPECT_EQ(parameters(imagenet + "50"), 25'557'032);
  EXPECT_EQ(parameters(imagenet + "101"), 44'549'160);
  EXPECT_EQ(parameters(imagenet + "152"), 60'192'808);
}

TEST(Resnet, ChangesItsStemAboveSize64) {
  EXPECT_EQ(parameters("resnet:size=1"), parameters("resnet:size=64"));
  EXPECT_EQ(parameters("resnet:size=65") - parameters("resnet:size=64"), 64 * 3 * (49 - 9));
}

TEST(Resnet, LayersAreItsBlocks) {
  const Model model = make_builtin("resnet:se=1", DType::kFloat64);
  std::set<std::string> paths;
  for (NodeId id = 0; id < model.graph.node_count(); ++id) paths.insert(model.graph.node(id).path);
  EXPECT_THAT(paths, ElementsAre("fc", "layer1.0", "layer1.1", "layer2.0", "layer2.1", "layer3.0",
                                 "layer3.1", "layer4.0", "layer4.1", "stem"));
}

TEST(Resnet, EachNormCountsItsBatches) {
  const Model model = make_builtin("resnet");
  size_t counters = 0;
  for (const Weight& weight : model.weights) {
    const bool counts = model.graph.value(weight.value).name.ends_with(".num_batches_tracked");
    EXPECT_EQ(weight.increment, counts ? 1 : 0);
    counters += counts ? 1 : 0;
  }
  EXPECT_EQ(counters, 20);
}

TEST(Seq2seq, HasTheParametersOfPegasusLargeButForItsPositionTables) {
  EXPECT_EQ(parameters("seq2seq"), 570'797'056 - 2 * 1024 * 1024);
  EXPECT_THAT([] { make_builtin("seq2seq:heads=7"); }, is_refused_with("multiple of heads=7"));
}

TEST(Unet, HasTheParameterCountsOfTorchgpipe) {
  EXPECT_EQ(parameters("unet:convs=11,channels=128"), 2'213'834'176);
  EXPECT_EQ(parameters("unet:convs=48,channels=160"), 15'822'206'000);
  EXPECT_THAT([] { make_builtin("unet:channels=3"); }, is_refused_with("must be even"));
  EXPECT_THAT([] { make_builtin("unet:size=100"); }, is_refused_with("multiple of 32"));
}

TEST(Classifiers, RefuseBadSettings) {
  EXPECT_NO_THROW(make_builtin("lenet:size=12"));
  EXPECT_THAT([] { make_builtin("lenet:size=11"); }, is_refused_with("size=12 or more"));
  EXPECT_THAT([] { make_builtin("lenet:depth=18"); }, is_refused_with("no setting 'depth'"));
  EXPECT_THAT([] { make_builtin("resnet:depth=20"); }, is_refused_with("18, 34, 50, 101 or 152"));
  EXPECT_THAT([] { make_builtin("resnet:channels=0"); }, is_refused_with("channels must be"));
}

}  // namespace
}  // namespace pipefit
