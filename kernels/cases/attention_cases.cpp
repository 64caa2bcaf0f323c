#include "kernels/cases/attention_cases.h"

#include <limits>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/view.h"
#include "kernels/cases/recipes.h"

namespace pipefit::cases {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();

// q, k and v as slices of one projection; then with heads first, and with keys that all share.
Tensors attention_layouts(CaseBuilder& c) {
  const Dim batch = c.symbol(kBatch, 2), length = c.symbol("length", 19);
  const Tensors packed = split(c.normal({batch, length, 9, 5}), 2, {3, 3, 3});
  const Tensor heads_first = permute(c.normal({batch, 3, length, 5}), {0, 2, 1, 3});
  const Tensor shared = broadcast(c.normal({length, 1, 5}), heads_first.shape());
  return {attention(packed[0], packed[1], packed[2], {.causal = true}),
          permute(attention(heads_first, shared, packed[2], {.dropout = 0.2}), {0, 2, 1, 3})};
}

// Each shape is broadcast. Then come a slice with gaps, and one whose keys are not adjacent.
Recipe bias_layouts(Draw draw) {
  return [draw = std::move(draw)](CaseBuilder& c) {
    const Dim batch = c.symbol(kBatch, 2), keys = c.symbol("keys", 19);
    const Tensor q = c.normal({batch, 17, 2, 4}), k = c.normal({batch, keys, 2, 4});
    const Tensor v = c.normal(k.shape());
    Tensors results = {draw(c, {batch, 2, 17, keys}),
                       draw(c, {batch, 1, 1, keys}),
                       draw(c, {2, 17, keys}),
                       draw(c, {17, 1}),
                       slice(draw(c, {batch, 1, 17, keys + 3}), 3, 1, keys),
                       transpose(draw(c, {keys, 17}))};
    for (Tensor& result : results) result = attention(q, k, v, {.bias = result});
    return results;
  };
}

Dim keys_of(CaseBuilder& c, const AttentionSizes& sizes) { return c.symbol("keys", sizes.keys); }

using MakeBias = std::function<Tensor(CaseBuilder&, const AttentionSizes&)>;

Recipe biased(AttentionSizes sizes, MakeBias make, AttentionOptions options = {}) {
  return [=, make = std::move(make)](CaseBuilder& c) {
    AttentionOptions with_bias = options;
    with_bias.bias = make(c, sizes);
    return attention_of(sizes, with_bias)(c);
  };
}

Tensor learned(CaseBuilder& c, const AttentionSizes& sizes) {
  return c.normal({sizes.heads, sizes.queries, keys_of(c, sizes)});
}

// Query i sees the keys from i + first to i + last, which may be none.
MakeBias band(int64_t first, int64_t last) {
  return [=](CaseBuilder& c, const AttentionSizes& sizes) {
    const Tensor query = unsqueeze(iota(c, sizes.queries), 1);
    const Tensor ahead = iota(c, keys_of(c, sizes)) - query;
    const Tensor early = less(ahead, constant_like(ahead, first));
    return where(early, constant_like(early, 0), less(ahead, constant_like(ahead, last + 1)));
  };
}

// `hidden` where the mask is false. Elsewhere 0, or a leaf if `learns`.
MakeBias as_floats(MakeBias make_mask, double hidden, bool learns) {
  return [=, make_mask = std::move(make_mask)](CaseBuilder& c, const AttentionSizes& sizes) {
    const Tensor mask = make_mask(c, sizes), scalar = c.uniform({});
    const Tensor seen = learns ? learned(c, sizes) : constant_like(scalar, 0);
    return where(mask, seen, constant_like(scalar, hidden));
  };
}

// For three examples. Whole tiles are padding: at the start, at the end, and throughout.
Tensor padding(CaseBuilder& c, const AttentionSizes& sizes) {
  std::vector<double> pattern(70, 0);
  pattern.resize(sizes.keys + 9, 1);
  pattern.resize(3 * sizes.keys, 0);
  return cast(c.repeating({c.symbol(kBatch, 3), 1, 1, keys_of(c, sizes)}, pattern), DType::kBool);
}

// Dropout is switched off by its rate alone, which leaves the random state among the inputs.
Tensors idle_random_state(CaseBuilder& c) {
  const Tensor x = c.normal({2, 5, 2, 3});
  Attributes attributes;
  attributes.set_real("scale", 0.5).set_real("rate", 0).set_dim("stream", 1).set_dim("causal", 0);
  Tensors outputs;
  for (const Tensor bias : {Tensor(), c.normal({2, 2, 5, 5})}) {
    attributes.set_dim("biased", bias ? 1 : 0);
    outputs.push_back(c.apply_one("attention", {x, x, x, bias, c.random_state()}, attributes));
  }
  return outputs;
}

}  // namespace

std::vector<OpCase> attention_cases() {
  return {
      {"attention_layouts", attention_layouts},
      {"attention_one_of_each", attention_of({1, 1, 1, 1, 1})},
      {"attention_one_query", attention_of({2, 1, 133, 2, 25}, {.scale = 0.3})},
      {"attention_sharp", attention_of({1, 20, 140, 1, 8}, {}, 6)},
      {"attention_causal", attention_of({2, 131, 131, 2, 5}, {.causal = true})},
      {"attention_causal_more_keys", attention_of({1, 70, 150, 1, 25}, {.causal = true})},
      {"attention_causal_more_queries", attention_of({1, 150, 37, 1, 64}, {.causal = true})},
      {"attention_dropout", attention_of({2, 35, 135, 3, 5}, {.dropout = 0.3})},
      {"attention_causal_dropout",
       attention_of({1, 129, 129, 1, 64}, {.causal = true, .dropout = 0.1})},
      {"attention_wide", attention_of({1, 33, 130, 1, 160})},
      {"attention_wide_causal_dropout",
       attention_of({2, 66, 67, 2, 68}, {.causal = true, .dropout = 0.2})},
      {"attention_odd_wide", attention_of({2, 3, 66, 2, 131}, {.dropout = 0.2})},
      {"attention_no_queries", attention_of({2, 0, 3, 2, 4})},
      {"attention_very_wide", attention_of({1, 5, 9, 2, 1100})},
      {"attention_long_causal",
       attention_of({1, 270, 400, 1, 4}, {.causal = true, .dropout = 0.1})},
      {"attention_long", attention_of({1, 300, 530, 1, 4})},
      {"attention_mask_layouts", bias_layouts(flags)},
      {"attention_bias_layouts", bias_layouts(normal)},
      {"attention_bias_one_of_each", biased({1, 1, 1, 1, 1}, learned)},
      {"attention_bias_wide", biased({1, 5, 18, 2, 131}, learned)},
      {"attention_bias_causal_dropout",
       biased({2, 70, 83, 1, 3}, learned, {.causal = true, .dropout = 0.2})},
      {"attention_padding", biased({3, 18, 135, 1, 4}, padding)},
      {"attention_padding_causal", biased({3, 90, 90, 1, 2}, padding, {.causal = true})},
      {"attention_band", biased({1, 135, 140, 1, 2}, band(-200, -3))},
      {"attention_band_of_infinities",
       biased({1, 70, 135, 1, 2}, as_floats(band(68, 200), -kInfinity, true))},
      {"attention_band_of_lowest_floats",
       biased({1, 133, 197, 1, 2}, as_floats(band(0, 64), kLowest, false))},
      {"attention_idle_random_state", idle_random_state},
  };
}

}  // namespace pipefit::cases
