#include "ir/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/ops/creation.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

bool readable(const Value& x, const Attributes&) {
  if (x.type.shape.size() != 4) return x.is_dense();
  return x.type.dtype == DType::kBool || x.type.shape[3] == 1 || x.layout.strides[3] == 1;
}

Shape scores_shape(const Shape& q, const Shape& k) { return {q[0], q[2], q[1], k[1]}; }

Types infer_forward(const Signature& s, AttentionInputs at) {
  const TensorType& q = s.inputs[at.q];
  const TensorType& k = s.inputs[at.q + 1];
  require(is_float(q.dtype) && q.shape.size() == 4 && k.shape.size() == 4,
          "q, k and v must be floats of shape [batch, length, heads, width]");
  require(k == s.inputs[at.q + 2] &&
              k == TensorType{q.dtype, {q.shape[0], k.shape[1], q.shape[2], q.shape[3]}},
          "k and v must be alike, and differ from q only in length");
  require(q.shape[3] != 0, "the heads must have a width");
  require(std::isfinite(s.attributes.real("scale")), "the scale must be finite");
  require(s.attributes.dim("causal").is_constant() && s.attributes.dim("stream").is_constant(),
          "'causal' and 'stream' must be constants");
  size_t next = at.bias;
  if (s.attributes.flag("biased")) {
    require(next < s.inputs.size(), "the bias is missing");
    const TensorType& bias = s.inputs[next++];
    require(bias.shape == scores_shape(q.shape, k.shape) &&
                (bias.dtype == DType::kBool || bias.dtype == q.dtype),
            "the bias must be [batch, heads, queries, keys], and bool or of the type of q");
  }
  if (const double rate = s.attributes.real("rate"); rate != 0 || next < s.inputs.size()) {
    require(s.inputs.size() == next + 1, "only a random state may follow, and dropout needs one");
    require_dropout(rate, s.inputs.back());
  }
  const TensorType per_query = {q.dtype, {q.shape[0], q.shape[2], q.shape[1]}};
  return {q, per_query, per_query};
}

void check_backward(const Signature& s) {
  require(infer_forward(s, kAttentionBackward) == Types{s.inputs[4], s.inputs[5], s.inputs[6]} &&
              s.inputs[0] == s.inputs[4],
          "the inputs do not go together");
}

Types infer_bias_backward(const Signature& s) {
  check_backward(s);
  require(s.attributes.flag("biased") && is_float(s.inputs[kAttentionBackward.bias].dtype),
          "only a float bias has a gradient");
  return {s.inputs[kAttentionBackward.bias]};
}

// Dropout's draws are numbered by place, but for the examples, whose numbers the random state has.
bool works_along_first_axis(const Signature& s) {
  return s.attributes.real("rate") != 0 && s.inputs[0].shape[0] != Dim::symbol(kBatch);
}

bool forward_works_along(const Signature& s, InputAxis at) {
  if (at.axis == 0) return works_along_first_axis(s);
  if (at.axis == 3 || s.attributes.real("rate") != 0) return true;
  const bool is_bias = at.input == kAttentionForward.bias;
  if (at.axis == (is_bias ? 1 : 2)) return false;                     // Heads.
  return s.attributes.flag("causal") || !(is_bias || at.input == 0);  // Queries, or keys.
}

bool backward_works_along(const Signature& s, InputAxis at) {
  return at.axis > 0 || works_along_first_axis(s);
}

Tensors gradient(const Backward& b) {
  Tensors inputs = {b.gradients[0], b.inputs[0], b.inputs[1], b.inputs[2]};
  inputs.insert(inputs.end(), b.outputs.begin(), b.outputs.end());
  inputs.insert(inputs.end(), b.inputs.begin() + kAttentionForward.bias, b.inputs.end());
  Tensors parts = b.builder.apply("attention_backward", inputs, b.attributes);
  if (b.attributes.flag("biased") && is_float(b.inputs[kAttentionForward.bias].dtype())) {
    parts.push_back(b.builder.apply_one("attention_bias_backward", inputs, b.attributes));
  }
  return parts;
}

// Swaps [batch, length, heads, width] with [batch, heads, length, width].
Tensor swap_heads(Tensor x) { return permute(x, {0, 2, 1, 3}); }

Tensor masked_scores(const Call& c, AttentionInputs at) {
  const Tensor q = swap_heads(c.inputs[at.q]), k = swap_heads(c.inputs[at.q + 1]);
  Tensor scores = matmul(q, transpose(k)) * c.attributes.real("scale");
  if (c.attributes.flag("biased")) {
    const Tensor bias = c.inputs[at.bias];
    scores = is_float(bias.dtype()) ? scores + bias
                                    : where(bias, scores, constant_like(scores, kHidden));
  }
  if (!c.attributes.flag("causal")) return scores;
  const Tensor query = unsqueeze(iota(c.builder, scores.size(2)), 1);
  const Tensor hidden = less(query, iota(c.builder, scores.size(3)));
  return where(hidden, constant_like(scores, kHidden), scores);
}

struct Softmax {
  Tensor probabilities, peaks, sums;
};

Softmax softmax_of(Tensor scores) {
  const Tensor largest = unsqueeze(max(scores, 3, 4), -1);
  const Tensor blind = equal(largest, constant_like(largest, kHidden));
  const Tensor peaks = where(blind, constant_like(largest, 0), largest);
  const Tensor powers = exp(scores - peaks);
  const Tensor sums = where(blind, constant_like(largest, 1), row_sum(powers));
  return {powers / sums, peaks, sums};
}

Tensor dropped(const Call& c, Tensor x) {
  const double rate = c.attributes.real("rate");
  if (rate == 0) return x;
  return dropout_by_example(x, c.inputs.back(), rate, c.attributes.integer("stream"));
}

Tensors decompose_forward(const Call& c) {
  const auto [p, peaks, sums] = softmax_of(masked_scores(c, kAttentionForward));
  const Shape per_query = {p.size(0), p.size(1), p.size(2)};
  return {swap_heads(matmul(dropped(c, p), swap_heads(c.inputs[2]))), reshape(peaks, per_query),
          reshape(log(sums), per_query)};
}

// The probabilities, and the gradient of the scores. It starts again from q and k rather than from
// the saved results, for the sake of second derivatives.
std::pair<Tensor, Tensor> differentiate_scores(const Call& c) {
  const Tensor p = softmax_of(masked_scores(c, kAttentionBackward)).probabilities;
  const Tensor dp = dropped(c, matmul(swap_heads(c.inputs[0]), transpose(swap_heads(c.inputs[3]))));
  return {p, p * (dp - row_sum(dp * p))};
}

Tensors decompose_backward(const Call& c) {
  const auto [p, dscores] = differentiate_scores(c);
  const Tensor dproducts = dscores * c.attributes.real("scale");
  return {swap_heads(matmul(dproducts, swap_heads(c.inputs[2]))),
          swap_heads(matmul(transpose(dproducts), swap_heads(c.inputs[1]))),
          swap_heads(matmul(transpose(dropped(c, p)), swap_heads(c.inputs[0])))};
}

// `products` matrix products over the (query, key) pairs that the causal mask leaves.
auto attention_work(AttentionInputs at, int products) {
  return [=](std::span<const Extents> inputs, const Attributes& attributes) -> Work {
    const Extents& q = inputs[at.q];
    const double queries = q[1], keys = inputs[at.q + 1][1], diagonal = std::min(queries, keys);
    const double pairs = attributes.flag("causal")
                             ? diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys
                             : queries * keys;
    return {.flops = 2 * pairs * products * q[0] * q[2] * q[3], .kind = Work::Kind::kAttention};
  };
}

}  // namespace

std::vector<Op> attention_ops() {
  const Op::Settings settings = {.reals = {"scale"}, .integers = {"causal", "stream"}};
  return {
      {.name = "attention",
       .arity = {3, 5},
       .settings = settings,
       .infer = [](const Signature& s) { return infer_forward(s, kAttentionForward); },
       .accepts = readable,
       .works_along = forward_works_along,
       .gradient = gradient,
       .decompose = decompose_forward,
       .work = attention_work(kAttentionForward, 2),
       .factors = 3},
      {.name = "attention_backward",
       .arity = {7, 9},
       .settings = settings,
       .infer = [](const Signature& s) -> Types {
         check_backward(s);
         return {s.inputs[1], s.inputs[2], s.inputs[3]};
       },
       .accepts = readable,
       .works_along = backward_works_along,
       .decompose = decompose_backward,
       .work = attention_work(kAttentionBackward, 5),
       .factors = 5},
      {.name = "attention_bias_backward",
       .arity = {8, 9},
       .settings = settings,
       .infer = infer_bias_backward,
       .accepts = readable,
       .works_along = backward_works_along,
       .decompose = [](const Call& c) -> Tensors { return {differentiate_scores(c).second}; },
       .work = attention_work(kAttentionBackward, 2),
       .factors = 5},
  };
}

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options) {
  Builder& builder = q.builder();
  const bool drops = options.dropout != 0;
  Attributes attributes;
  attributes.set_real("scale",
                      options.scale ? *options.scale : 1 / std::sqrt(q.size(-1).constant()));
  attributes.set_dim("causal", options.causal ? 1 : 0).set_dim("biased", options.bias ? 1 : 0);
  attributes.set_real("rate", options.dropout);
  attributes.set_dim("stream", drops ? builder.new_random_stream() : 0);
  Tensor bias = options.bias;
  if (bias && q.rank() == 4 && k.rank() == 4) {  // Other ranks are for the shape rule to refuse.
    bias = broadcast(bias, scores_shape(q.shape(), k.shape()));
  }
  return builder.apply_one("attention", {q, k, v, bias, drops ? builder.random_state() : Tensor()},
                           attributes);
}

}  // namespace pipefit
