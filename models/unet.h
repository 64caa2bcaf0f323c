#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// The U-Net of torchgpipe's memory benchmark: five levels, each with `convs` convolutions on the
// way down and on the way up, and a binary cross-entropy for each pixel.
void build_unet(Settings& settings, ModelBuilder& model);

}  // namespace pipefit
