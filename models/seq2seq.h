#pragma once

#include "ir/model_builder.h"
#include "models/settings.h"

namespace pipefit {

// A pre-norm encoder and decoder, with the arithmetic and weight names of transformers'
// PegasusForConditionalGeneration. Its positions are computed, so it has no tables of them.
void build_seq2seq(Settings& settings, ModelBuilder& model);

}  // namespace pipefit
