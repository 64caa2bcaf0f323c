#pragma once

// Layers with PyTorch's weight names, layouts and initial distributions. `name` is the prefix of
// the weights' names.

#include <string>

#include "ir/model_builder.h"
#include "ir/ops/window.h"
#include "models/settings.h"

namespace pipefit {

inline constexpr int64_t kIgnoredLabel = -100;  // PyTorch's ignore_index.

// The setting "dropout" in training, and 0 in evaluation.
double read_dropout(Settings& settings, const ModelBuilder& model, double fallback);

enum class Bias { kWith, kWithout };

Tensor linear_layer(ModelBuilder& model, const std::string& name, Tensor x, int64_t features,
                    Bias bias = Bias::kWith);

Tensor layer_norm_layer(ModelBuilder& model, const std::string& name, Tensor x);

// With a bias.
Tensor conv_layer(ModelBuilder& model, const std::string& name, Tensor x, int64_t channels,
                  const Window& window = {});

// Over the job's norm groups in training, and by the running statistics in evaluation.
Tensor batch_norm_layer(ModelBuilder& model, const std::string& name, Tensor x);

// The mean cross-entropy over the targets that count, and the accuracy of the logits.
void add_cross_entropy_loss(ModelBuilder& model, Tensor logits, Tensor targets);

}  // namespace pipefit
