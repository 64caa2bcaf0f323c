#include "models/gpt.h"

#include "ir/error.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/matmul.h"
#include "ir/ops/view.h"
#include "models/layers.h"

namespace pipefit {
namespace {

struct Gpt {
  int64_t layers, width, heads, vocab, context;
  double dropout;
  bool tied;
};

Gpt read_settings(Settings& settings, const ModelBuilder& model) {
  const Gpt gpt{.layers = settings.count("layers", 8, 2048),
                .width = settings.count("width", 256, 1 << 20),
                .heads = settings.count("heads", 4, 1 << 20),
                .vocab = settings.count("vocab", 256, 1 << 24),
                .context = settings.count("context", 256, 1 << 24),
                .dropout = read_dropout(settings, model, 0),
                .tied = settings.flag("tied", false)};
  settings.finish();
  if (gpt.width % gpt.heads != 0) {
    reject("gpt: width={} must be a multiple of heads={}.", gpt.width, gpt.heads);
  }
  return gpt;
}

Tensor attention_branch(const Gpt& gpt, ModelBuilder& model, int64_t block, Tensor x) {
  const auto scope = model.layer(fmt::format("block{}.attention", block));
  const Tensor normed = layer_norm_layer(model, fmt::format("{}.qkv.0", block), x);
  Tensors qkv = split(linear_layer(model, fmt::format("{}.qkv.1", block), normed, 3 * gpt.width),
                      -1, Shape(3, gpt.width));
  for (Tensor& part : qkv)
    part = reshape(part, {x.size(0), x.size(1), gpt.heads, gpt.width / gpt.heads});
  const Tensor attended =
      attention(qkv[0], qkv[1], qkv[2], {.causal = true, .dropout = gpt.dropout});
  const Tensor out =
      linear_layer(model, fmt::format("{}.out", block), reshape(attended, x.shape()), gpt.width);
  return x + dropout(out, gpt.dropout);
}

Tensor feed_forward_branch(const Gpt& gpt, ModelBuilder& model, int64_t block, Tensor x) {
  const auto scope = model.layer(fmt::format("block{}.ffn", block));
  const Tensor normed = layer_norm_layer(model, fmt::format("{}.ffn.0", block), x);
  const Tensor hidden =
      gelu(linear_layer(model, fmt::format("{}.ffn.1", block), normed, 4 * gpt.width));
  return x + dropout(linear_layer(model, fmt::format("{}.ffn.3", block), hidden, gpt.width),
                     gpt.dropout);
}

}  // namespace

void build_gpt(Settings& settings, ModelBuilder& model) {
  const Gpt gpt = read_settings(settings, model);
  const Dim sequence = model.dimension({"sequence", gpt.context, gpt.context});
  const Tensor ids = model.input("input_ids", DType::kInt64, {sequence}, gpt.vocab);
  const Tensor labels = model.input("labels", DType::kInt64, {sequence},
                                    {.classes = gpt.vocab,
                                     .ignored = kIgnoredLabel,
                                     .padding = kIgnoredLabel,
                                     .fallback = Input::Fallback::kNextTokens,
                                     .source = "input_ids"});

  // A table that also makes the logits starts small, as GPT-2's does, or they would start huge.
  const Initializer table = Initializer::normal(gpt.tied ? 0.02 : 1);
  const Tensor tokens = model.weight("0.tokens.weight", {gpt.vocab, gpt.width}, table);
  const Tensor positions = model.weight("0.positions.weight", {gpt.context, gpt.width}, table);
  Tensor x;
  {
    const auto scope = model.layer("embedding");
    x = embedding(tokens, ids);
    x = dropout(x + slice(positions, 0, 0, sequence), gpt.dropout);
  }
  for (int64_t block = 1; block <= gpt.layers; ++block) {
    x = feed_forward_branch(gpt, model, block, attention_branch(gpt, model, block, x));
  }

  const auto scope = model.layer("head");
  const std::string head = std::to_string(gpt.layers + 1);
  x = layer_norm_layer(model, head + ".0", x);
  const Tensor logits = gpt.tied ? linear(x, model.tie(tokens, head + ".1.weight"))
                                 : linear_layer(model, head + ".1", x, gpt.vocab, Bias::kWithout);
  add_cross_entropy_loss(model, logits, labels);
}

}  // namespace pipefit
