#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// torchvision's ResNet, with its weights' names, layouts and initial distributions. Small images
// get the CIFAR stem: one 3x3 convolution, and no downsampling.
void build_resnet(Settings& settings, ModelBuilder& model);

}  // namespace pipefit
