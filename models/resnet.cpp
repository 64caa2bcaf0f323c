#include "models/resnet.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/error.h"
#include "ir/ops/activation.h"
#include "ir/ops/convolution.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/pooling.h"
#include "ir/ops/view.h"
#include "models/classifier.h"
#include "models/layers.h"

namespace pipefit {
namespace {

constexpr int64_t kLargestCifarSize = 64;
constexpr int64_t kBottleneckExpansion = 4, kSqueezeRatio = 16;

struct Depth {
  int64_t depth;
  bool bottleneck;
  std::array<int, 4> blocks;  // In layer1 to layer4.
};

constexpr std::array kDepths = {Depth{18, false, {2, 2, 2, 2}}, Depth{34, false, {3, 4, 6, 3}},
                                Depth{50, true, {3, 4, 6, 3}}, Depth{101, true, {3, 4, 23, 3}},
                                Depth{152, true, {3, 8, 36, 3}}};

Depth read_depth(Settings& settings) {
  const int64_t depth = settings.count("depth", 18, kDepths.back().depth);
  const auto* found = std::ranges::find(kDepths, depth, &Depth::depth);
  if (found == kDepths.end()) {
    reject("resnet: depth must be 18, 34, 50, 101 or 152, not {}.", depth);
  }
  return *found;
}

// A square convolution that is padded to keep the image's size, but for the stride.
struct Filter {
  int64_t outputs, size, stride = 1;
};

Tensor conv_norm(ModelBuilder& model, const std::string& conv, const std::string& norm, Tensor x,
                 Filter filter) {
  const auto [outputs, size, stride] = filter;
  const Initializer he = Initializer::normal(std::sqrt(2.0 / (outputs * size * size)));
  const Tensor weight = model.weight(conv + ".weight", {outputs, x.size(1), size, size}, he);
  const Window window = {.stride = {stride, stride}, .padding = {size / 2, size / 2}};
  return batch_norm_layer(model, norm, conv2d(cast(x, weight.dtype()), weight, {}, window));
}

Tensor stem(ModelBuilder& model, const Classifier& task, int64_t width) {
  const auto scope = model.layer("stem");
  const bool cifar = task.size <= kLargestCifarSize;
  const Filter filter = cifar ? Filter{width, 3} : Filter{width, 7, 2};
  const Tensor x = relu(conv_norm(model, "conv1", "bn1", task.images, filter));
  return cifar ? x : max_pool(x, {.size = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
}

// As torchvision.ops.SqueezeExcitation.
Tensor squeeze_and_excite(ModelBuilder& model, const std::string& name, Tensor x) {
  const int64_t channels = x.size(1).constant();
  const Tensor means = reshape(global_avg_pool(x), {x.size(0), channels, 1, 1});
  const Tensor hidden =
      relu(conv_layer(model, name + ".fc1", means, ceil_div(channels, kSqueezeRatio)));
  return x * sigmoid(conv_layer(model, name + ".fc2", hidden, channels));
}

std::vector<Filter> block_filters(bool bottleneck, int64_t width, int64_t stride) {
  if (!bottleneck) return {{width, 3, stride}, {width, 3}};
  return {{width, 1}, {width, 3, stride}, {kBottleneckExpansion * width, 1}};
}

Tensor block(ModelBuilder& model, const std::string& name, Tensor x,
             const std::vector<Filter>& filters, bool excite) {
  const auto scope = model.layer(name);
  Tensor y = x;
  int64_t stride = 1;
  for (size_t i = 1; i <= filters.size(); ++i) {
    y = conv_norm(model, fmt::format("{}.conv{}", name, i), fmt::format("{}.bn{}", name, i),
                  i == 1 ? y : relu(y), filters[i - 1]);
    stride *= filters[i - 1].stride;
  }
  if (excite) y = squeeze_and_excite(model, name + ".se", y);
  if (y.shape() != x.shape()) {
    x = conv_norm(model, name + ".downsample.0", name + ".downsample.1", x,
                  {filters.back().outputs, 1, stride});
  }
  return relu(y + x);
}

}  // namespace

void build_resnet(Settings& settings, ModelBuilder& model) {
  const Depth depth = read_depth(settings);
  const Classifier task = declare_classifier(settings, model, 3, 32);
  const bool excite = settings.flag("se", false);
  const int64_t width = settings.count("width", 64, 1 << 16);
  settings.finish();

  Tensor x = stem(model, task, width);
  for (size_t layer = 0; layer < depth.blocks.size(); ++layer) {
    for (int index = 0; index < depth.blocks[layer]; ++index) {
      const int64_t stride = layer > 0 && index == 0 ? 2 : 1;
      x = block(model, fmt::format("layer{}.{}", layer + 1, index), x,
                block_filters(depth.bottleneck, width << layer, stride), excite);
    }
  }

  const auto scope = model.layer("fc");
  const Tensor logits = linear_layer(model, "fc", global_avg_pool(x), task.classes);
  add_cross_entropy_loss(model, logits, task.labels);
}

}  // namespace pipefit
