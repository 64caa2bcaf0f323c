#include "models/layers.h"

#include <cmath>

#include "ir/ops/batch_norm.h"
#include "ir/ops/convolution.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/matmul.h"
#include "ir/ops/view.h"

namespace pipefit {

double read_dropout(Settings& settings, const ModelBuilder& model, double fallback) {
  const double rate = settings.rate("dropout", fallback);
  return model.training() ? rate : 0;
}

Tensor linear_layer(ModelBuilder& model, const std::string& name, Tensor x, int64_t features,
                    Bias bias) {
  const int64_t fan_in = x.size(-1).constant();
  const Initializer initializer = Initializer::uniform(1 / std::sqrt(fan_in));
  const Tensor weight = model.weight(name + ".weight", {features, fan_in}, initializer);
  if (bias == Bias::kWithout) return linear(x, weight);
  return linear(x, weight, model.weight(name + ".bias", {features}, initializer));
}

Tensor layer_norm_layer(ModelBuilder& model, const std::string& name, Tensor x) {
  const Tensor weight = model.weight(name + ".weight", {x.size(-1)}, Initializer::constant(1));
  return layer_norm(x, weight,
                    model.weight(name + ".bias", {x.size(-1)}, Initializer::constant(0)));
}

Tensor conv_layer(ModelBuilder& model, const std::string& name, Tensor x, int64_t channels,
                  const Window& window) {
  const auto [height, width] = window.size;
  const int64_t inputs = x.size(1).constant();
  const Initializer initializer = Initializer::uniform(1 / std::sqrt(inputs * height * width));
  const Tensor weight =
      model.weight(name + ".weight", {channels, inputs, height, width}, initializer);
  return conv2d(cast(x, weight.dtype()), weight,
                model.weight(name + ".bias", {channels}, initializer), window);
}

Tensor batch_norm_layer(ModelBuilder& model, const std::string& name, Tensor x) {
  constexpr double kMomentum = 0.1, kEpsilon = 1e-5;
  const Shape channels = {x.size(1)};
  const Tensor weight = model.weight(name + ".weight", channels, Initializer::constant(1));
  const Tensor bias = model.weight(name + ".bias", channels, Initializer::constant(0));
  if (model.training()) {
    const BatchNorm norm = batch_norm(x, weight, bias, Dim::symbol(kNormGroup), kEpsilon);
    model.running_average(name + ".running_mean", norm.mean_sum, 0, kMomentum);
    model.running_average(name + ".running_var", norm.variance_sum, 1, kMomentum);
    model.step_counter(name + ".num_batches_tracked");
    return norm.y;
  }
  // Only the last two kernels are as large as x.
  const Tensor gain = weight / sqrt(model.buffer(name + ".running_var", channels, 1) + kEpsilon);
  const Tensor shift = bias - gain * model.buffer(name + ".running_mean", channels, 0);
  Shape by_channel(x.rank() - 1, 1);
  by_channel[0] = x.size(1);
  const Tensor scaled = x * reshape(gain, by_channel);
  return scaled + reshape(shift, by_channel);
}

void add_cross_entropy_loss(ModelBuilder& model, Tensor logits, Tensor targets) {
  const Tensor losses = cross_entropy(logits, targets);
  model.add_mean_loss(losses, counted_targets(logits, targets));
  model.predict(logits, targets);
}

}  // namespace pipefit
