#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// What every image classifier has: the settings classes, channels and size, and the inputs "images"
// [batch, channels, size, size] and "labels" [batch]. Images are float32, whatever the weights are.
struct Classifier {
  int64_t classes, size;
  Tensor images, labels;
};

Classifier declare_classifier(Settings& settings, ModelBuilder& model, int64_t default_channels,
                              int64_t default_size);

}  // namespace pipefit
