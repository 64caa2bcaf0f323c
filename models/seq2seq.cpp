#include "models/seq2seq.h"

#include <cmath>

#include "ir/error.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/creation.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/matmul.h"
#include "ir/ops/view.h"
#include "models/layers.h"

namespace pipefit {
namespace {

constexpr int64_t kPadToken = 0;  // It also starts the decoder's input.
constexpr int64_t kLongestSequence = 1 << 20;
constexpr double kInitialDeviation = 0.02;

struct Seq2seq {
  int64_t layers, width, heads, ffn, vocab;
  double dropout;
};

Seq2seq read_settings(Settings& settings, const ModelBuilder& model) {
  const Seq2seq net{.layers = settings.count("layers", 16, 1024),
                    .width = settings.count("width", 1024, 1 << 20),
                    .heads = settings.count("heads", 16, 1 << 20),
                    .ffn = settings.count("ffn", 4096, 1 << 22),
                    .vocab = settings.count("vocab", 96103, 1 << 24),
                    .dropout = read_dropout(settings, model, 0.1)};
  settings.finish();
  if (net.width % net.heads != 0) {
    reject("seq2seq: width={} must be a multiple of heads={}.", net.width, net.heads);
  }
  return net;
}

Tensor project(ModelBuilder& model, const std::string& name, Tensor x, int64_t features) {
  const Tensor weight = model.weight(name + ".weight", {features, x.size(-1)},
                                     Initializer::normal(kInitialDeviation));
  return linear(x, weight, model.weight(name + ".bias", {features}, Initializer::constant(0)));
}

// To add to x [batch, length, width]: the sines of all frequencies, then their cosines.
Tensor positions(Tensor x) {
  const int64_t width = x.size(2).constant();
  const auto count = [&](const Dim& size) { return cast(iota(x.builder(), size), x.dtype()); };
  const Tensor frequencies = exp(count(ceil_div(width, 2)) * (-2 * std::log(1e4) / width));
  const Tensor angles = unsqueeze(count(x.size(1)), 1) * frequencies;
  const Tensor sines = x.builder().apply_one("sin", {angles});
  return concat({sines, x.builder().apply_one("cos", {slice(angles, 1, 0, width / 2)})}, 1);
}

Tensor embed(const Seq2seq& net, ModelBuilder& model, const std::string& side, Tensor table,
             Tensor ids) {
  model.tie(table, side + ".embed_tokens.weight");
  const Tensor x = embedding(table, ids, kPadToken) * std::sqrt(net.width);
  return dropout(x + positions(x), net.dropout);
}

// Each label is predicted from those before it. Ignored ones become padding.
Tensor shifted_right(Tensor labels) {
  const Tensor start = fill(labels.builder(), {DType::kInt64, {labels.size(0), 1}}, kPadToken);
  const Tensor ids = concat({start, slice(labels, 1, 0, labels.size(1) - 1)}, 1);
  const Tensor ignored = equal(ids, constant_like(ids, kIgnoredLabel));
  return where(ignored, constant_like(ids, kPadToken), ids);
}

// What a branch attends to.
struct Keys {
  Tensor memory;  // If none, its own input.
  Tensor mask;    // [batch, keys], 0 for padding. If none, the attention is causal.
};

Tensor attention_branch(const Seq2seq& net, ModelBuilder& model, const std::string& name, Tensor x,
                        Keys keys) {
  const auto scope = model.layer(name);
  const Tensor normed = layer_norm_layer(model, name + "_layer_norm", x);
  const auto heads = [&](const char* projection, Tensor from) {
    return reshape(project(model, name + projection, from, net.width),
                   {from.size(0), from.size(1), net.heads, net.width / net.heads});
  };
  const Tensor memory = keys.memory ? keys.memory : normed;
  const Tensor q = heads(".q_proj", normed);
  const Tensor k = heads(".k_proj", memory);
  const Tensor v = heads(".v_proj", memory);
  AttentionOptions options = {.causal = !keys.mask, .dropout = net.dropout};
  if (keys.mask) {  // Made again in each layer, so that it never passes between stages.
    options.bias = reshape(cast(keys.mask, DType::kBool), {k.size(0), 1, 1, k.size(1)});
  }
  const Tensor attended = reshape(attention(q, k, v, options), x.shape());
  return x + dropout(project(model, name + ".out_proj", attended, net.width), net.dropout);
}

Tensor feed_forward_branch(const Seq2seq& net, ModelBuilder& model, const std::string& layer,
                           Tensor x) {
  const auto scope = model.layer(layer + ".ffn");
  const Tensor normed = layer_norm_layer(model, layer + ".final_layer_norm", x);
  const Tensor hidden = dropout(relu(project(model, layer + ".fc1", normed, net.ffn)), net.dropout);
  return x + dropout(project(model, layer + ".fc2", hidden, net.width), net.dropout);
}

Tensor last_norm(ModelBuilder& model, const std::string& side, Tensor x) {
  const auto scope = model.layer(side + ".layer_norm");
  return layer_norm_layer(model, side + ".layer_norm", x);
}

Tensor encode(const Seq2seq& net, ModelBuilder& model, Tensor table, Tensor ids, Tensor mask) {
  const std::string side = "model.encoder";
  Tensor x;
  {
    const auto scope = model.layer(side + ".embed_tokens");
    x = embed(net, model, side, table, ids);
  }
  for (int64_t index = 0; index < net.layers; ++index) {
    const std::string layer = fmt::format("{}.layers.{}", side, index);
    x = attention_branch(net, model, layer + ".self_attn", x, {.mask = mask});
    x = feed_forward_branch(net, model, layer, x);
  }
  return last_norm(model, side, x);
}

Tensor decode(const Seq2seq& net, ModelBuilder& model, Tensor table, Tensor labels, Keys source) {
  const std::string side = "model.decoder";
  Tensor x;
  {
    const auto scope = model.layer(side + ".embed_tokens");
    x = embed(net, model, side, table, shifted_right(labels));
  }
  for (int64_t index = 0; index < net.layers; ++index) {
    const std::string layer = fmt::format("{}.layers.{}", side, index);
    x = attention_branch(net, model, layer + ".self_attn", x, {});
    x = attention_branch(net, model, layer + ".encoder_attn", x, source);
    x = feed_forward_branch(net, model, layer, x);
  }
  return last_norm(model, side, x);
}

}  // namespace

void build_seq2seq(Settings& settings, ModelBuilder& model) {
  const Seq2seq net = read_settings(settings, model);
  const Dim source = model.dimension({"source", 1024, kLongestSequence});
  const Dim target = model.dimension({"target", 256, kLongestSequence});
  const Tensor ids = model.input("input_ids", DType::kInt64, {source},
                                 {.classes = net.vocab, .padding = kPadToken});
  const Tensor mask =
      model.input("attention_mask", DType::kInt64, {source},
                  {.classes = 2, .fallback = Input::Fallback::kMask, .source = "input_ids"});
  const Tensor labels =
      model.input("labels", DType::kInt64, {target},
                  {.classes = net.vocab, .ignored = kIgnoredLabel, .padding = kIgnoredLabel});
  const Tensor table = model.weight("model.shared.weight", {net.vocab, net.width},
                                    Initializer::normal(kInitialDeviation));

  const Tensor memory = encode(net, model, table, ids, mask);
  const Tensor x = decode(net, model, table, labels, {memory, mask});

  const auto scope = model.layer("lm_head");
  const Tensor bias = reshape(model.buffer("final_logits_bias", {1, net.vocab}, 0), {net.vocab});
  add_cross_entropy_loss(model, linear(x, model.tie(table, "lm_head.weight"), bias), labels);
}

}  // namespace pipefit
