#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// A pre-norm decoder with learned positions. Its weights have the names and layouts of the
// nn.Sequential in benchmarks/torch_peer.py, so they load there.
void build_gpt(Settings& settings, ModelBuilder& model);

}  // namespace pipefit
