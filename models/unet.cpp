#include "models/unet.h"

#include <cmath>

#include "ir/error.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/convolution.h"
#include "ir/ops/creation.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/pooling.h"
#include "ir/ops/view.h"
#include "models/layers.h"

namespace pipefit {
namespace {

constexpr int kLevels = 5;
constexpr double kSlope = 0.01;

struct Unet {
  int64_t convs, channels, size;
  double dropout;
};

Unet read_settings(Settings& settings, const ModelBuilder& model) {
  const Unet unet{.convs = settings.count("convs", 5, 1024),
                  .channels = settings.count("channels", 64, 1 << 14),
                  .size = settings.count("size", 192, 1 << 16),
                  .dropout = read_dropout(settings, model, 0.1)};
  settings.finish();
  if (unet.channels % 2 != 0) {
    reject("unet: channels={} must be even, since the last level has half as many.", unet.channels);
  }
  // An instance norm needs more than one pixel.
  if (constexpr int kShrink = 1 << kLevels; unet.size % kShrink != 0 || unet.size == kShrink) {
    reject("unet: size={} must be a multiple of {}, from {} on.", unet.size, kShrink, 2 * kShrink);
  }
  return unet;
}

Tensor convolve(ModelBuilder& model, Tensor x, int64_t channels, int64_t side) {
  const int64_t inputs = x.size(1).constant();
  const Tensor weight = model.weight(model.place().path + ".weight", {channels, inputs, side, side},
                                     Initializer::uniform(1 / std::sqrt(inputs * side * side)));
  return conv2d(cast(x, weight.dtype()), weight, {}, {.padding = {side / 2, side / 2}});
}

Tensor unit(const Unet& unet, ModelBuilder& model, Tensor x, int64_t channels) {
  x = convolve(model, x, channels, 3);
  if (unet.dropout != 0) {
    x = x * dropout(fill(model, {x.dtype(), {x.size(0), channels, 1, 1}}, 1), unet.dropout);
  }
  const TensorType vector{x.dtype(), {channels}};
  const Tensor ones = fill(model, vector, 1), zeros = fill(model, vector, 0);
  return model.apply_one("leaky_relu", {batch_norm(x, ones, zeros, 1).y},
                         Attributes().set_real("slope", kSlope));
}

Tensor units(const Unet& unet, ModelBuilder& model, Tensor x, int64_t channels, int64_t last) {
  for (int64_t i = 0; i < unet.convs; ++i) {
    const auto scope = model.layer(std::to_string(i));
    x = unit(unet, model, x, i + 1 < unet.convs ? channels : last);
  }
  return x;
}

// Each pixel becomes four.
Tensor doubled(Tensor x) {
  const Shape& s = x.shape();
  const Tensor spread = reshape(x, {s[0], s[1], s[2], 1, s[3], 1});
  return reshape(broadcast(spread, {s[0], s[1], s[2], 2, s[3], 2}),
                 {s[0], s[1], s[2] * 2, s[3] * 2});
}

}  // namespace

void build_unet(Settings& settings, ModelBuilder& model) {
  const Unet unet = read_settings(settings, model);
  Tensor x = model.input("images", DType::kFloat32, {3, unet.size, unet.size});
  const Tensor masks = model.input("masks", DType::kInt64, {unet.size, unet.size}, 2);

  Tensors skips;
  for (int level = 0; level < kLevels; ++level) {
    const auto scope = model.layer(fmt::format("encoder.{}", level));
    skips.push_back(units(unet, model, x, unet.channels << level, unet.channels << level));
    x = max_pool(skips.back(), {.size = {2, 2}, .stride = {2, 2}});
  }
  {
    const auto scope = model.layer("middle");
    x = units(unet, model, x, unet.channels << kLevels, unet.channels << (kLevels - 1));
  }
  for (int level = kLevels; level-- > 0;) {
    const auto scope = model.layer(fmt::format("decoder.{}", level));
    const int64_t channels = (unet.channels << level) / 2;
    x = units(unet, model, concat({doubled(x), skips[level]}, 1), channels, channels);
  }

  const auto scope = model.layer("head");
  const Tensor logits = reshape(convolve(model, x, 1, 1), masks.shape());
  const Tensor soft = model.apply_one("softplus", {logits});
  const Tensor truth = cast(masks, logits.dtype());
  model.add_mean_loss(soft - logits * truth, constant_like(truth, 1));
}

}  // namespace pipefit
