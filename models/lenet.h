#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// LeNet-5 with ReLU and max pooling. Its layers are conv1, conv2, fc1, fc2 and fc3.
void build_lenet(Settings& settings, ModelBuilder& model);

}  // namespace pipefit
