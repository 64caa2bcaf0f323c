// Attention on tiles of scores, as in FlashAttention. A tile is [keys, queries], so each lane holds
// one query: the softmax never reduces across lanes, and k and v are read where they lie, one
// number at a time, whatever their width.

#include <cmath>

#include "kernels/cpu/simd/attention_bias-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {

// Keys in a tile that the causal mask cuts. Fewer waste less arithmetic, but make poorer products.
inline constexpr int64_t kDiagonalKeys = 16;

// The queries that are taken together. Lanes past the last query hold zeros and are never stored.
struct Block {
  Range queries;

  int64_t lanes() const { return (queries.size() + kLanes - 1) / kLanes * kLanes; }
};

struct Tile {
  Range keys;
  Range lanes;          // Whole vectors. No earlier lane of the block sees any of the keys.
  int64_t first_query;  // The one in lane 0.
  bool cut;             // Whether the causal mask hides some scores.
  bool biased;          // Whether the bias changes some.
  bool starts_sums;     // If not, sums over the keys hold earlier tiles' parts, or zeros.
};

// Calls visit(tile) for the tiles of `keys` that the block sees. The queries' `peaks` may grow
// meanwhile. With a bias any tile may be left out, so none starts the sums.
template <class Visit>
HWY_INLINE void for_each_tile(const Head& head, Block block, Range keys, const float* peaks,
                              Visit visit) {
  const int64_t first = block.queries.begin;
  if (head.causal) keys.end = std::min(keys.end, block.queries.end);
  const int64_t uncut_end = head.causal ? std::min(first, keys.end) : keys.end;
  for (int64_t key = keys.begin, end = 0; key < keys.end; key = end) {
    const bool cut = key >= uncut_end;
    end = cut ? std::min(keys.end, key + kDiagonalKeys) : std::min(uncut_end, key + kAttentionTile);
    const BiasEffect effect = head.bias ? survey(head.bias, block.queries, {key, end},
                                                 hiding_bias({peaks, peaks + block.queries.size()}))
                                        : BiasEffect::kNone;
    if (effect == BiasEffect::kHidesAll) continue;
    visit(Tile{.keys = {key, end},
               .lanes = {cut ? (key - first) / kLanes * kLanes : 0, block.lanes()},
               .first_query = first,
               .cut = cut,
               .biased = effect == BiasEffect::kSome,
               .starts_sums = key == 0 && !head.bias});
  }
}

// Lays the block's rows of x [queries, width] across the lanes of `panel` [width, lanes].
inline void spread(Rows<float> panel, Rows<const float> x, Block block, int64_t width,
                   float factor) {
  transpose(panel, x.from(block.queries.begin), block.queries.size(), width, factor);
  clear_rows(panel, width, {block.queries.size(), block.lanes()});
}

// scores [keys, lanes] = the tile's rows of x [keys, width] times panel [width, lanes].
inline void match(Rows<float> scores, Rows<const float> x, Rows<const float> panel,
                  const Tile& tile, int64_t width) {
  multiply({scores.from(0, tile.lanes.begin), plain(x.from(tile.keys.begin)),
            panel.from(0, tile.lanes.begin), tile.keys.size(), tile.lanes.size(), width});
}

// panel [width, lanes] gains the tile's rows of x [keys, width], mixed by weights [keys, lanes].
inline void mix_keys(Rows<float> panel, Rows<const float> x, Rows<const float> weights,
                     const Tile& tile, int64_t width) {
  multiply({panel.from(0, tile.lanes.begin), transposed(x.from(tile.keys.begin)),
            weights.from(0, tile.lanes.begin), width, tile.lanes.size(), tile.keys.size(),
            /*accumulate=*/!tile.starts_sums});
}

// The tile's rows of y [keys, width] gain the rows of x [queries, width], mixed by the weights.
inline void mix_queries(Rows<float> y, Rows<const float> x, Rows<const float> weights,
                        const Tile& tile, Block block, int64_t width) {
  const int64_t lane = tile.lanes.begin;
  multiply({y.from(tile.keys.begin), plain(weights.from(0, lane)), x.from(lane), tile.keys.size(),
            width, block.queries.size() - lane, /*accumulate=*/true});
}

// Overwrites `spare`, which is another tile.
inline void score(Rows<float> scores, Rows<float> spare, const Head& head, Rows<const float> q,
                  const Tile& tile, Block block) {
  if (tile.biased) {
    read_bias(spare, head.bias, block.queries, tile.keys, scores.data);
    clear_rows(spare, tile.keys.size(), {block.queries.size(), block.lanes()});
  }
  match(scores, head.k, q, tile, head.width);
  for (int64_t row = 0; tile.biased && row < tile.keys.size(); ++row) {
    for (Whole at{tile.lanes.begin}; at.index < tile.lanes.end; at.index += kLanes) {
      at.store(scores[row], at.load(scores[row]) + at.load(spare[row]));
    }
  }
  for (int64_t row = 0; tile.cut && row < tile.keys.size(); ++row) {
    const int64_t hidden = tile.keys.begin + row - tile.first_query;
    for (Whole at{tile.lanes.begin}; at.index < hidden; at.index += kLanes) {
      const auto is_hidden = hn::FirstN(kFloats, std::min(kLanes, hidden - at.index));
      at.store(scores[row], hn::IfThenElse(is_hidden, all(-kInfinity), at.load(scores[row])));
    }
  }
}

// The numbers of the dropout draws of a vector of queries, for the tile's first key.
HWY_INLINE Words first_draws(const Head& head, const Tile& tile, Whole at) {
  const Words queries = hn::Iota(kWords, 0) + all_words(tile.first_query + at.index);
  return queries * all_words(head.keys) + all_words(tile.keys.begin);
}

// For each query, over the keys so far: the largest score, and the sum of exp(score - largest).
struct RunningSoftmax {
  HWY_ALIGN float largest[kAttentionTile];
  HWY_ALIGN float sum[kAttentionTile];
};

// Turns scores into exp(score - largest) with dropout, and rescales y to the new largest scores.
inline void absorb(RunningSoftmax& softmax, Rows<float> scores, Rows<float> y, const Head& head,
                   const Tile& tile) {
  const Mask mask = head.mask;
  const int64_t rows = tile.keys.size(), earlier_rows = tile.starts_sums ? 0 : head.width;
  for (Whole at{tile.lanes.begin}; at.index < tile.lanes.end; at.index += kLanes) {
    const Floats before = at.load(softmax.largest);
    Floats largest = before, other = at.load(scores[rows - 1]);
    for (int64_t row = 0; row + 1 < rows; row += 2) {
      largest = hn::Max(largest, at.load(scores[row]));
      other = hn::Max(other, at.load(scores[row + 1]));
    }
    largest = hn::Max(largest, other);
    const Floats shrink = bounded_exp(before - largest);
    for (int64_t i = 0; i < earlier_rows; ++i) at.store(y[i], at.load(y[i]) * shrink);

    const Words draws = first_draws(head, tile, at);
    Floats sum = all(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Floats p = bounded_exp(at.load(scores[row]) - largest);
      sum = sum + p;
      at.store(scores[row], mask.drops() ? p * dropout_factors(mask, draws + all_words(row)) : p);
    }
    at.store(softmax.largest, largest);
    at.store(softmax.sum, hn::MulAdd(at.load(softmax.sum), shrink, sum));
  }
}

// For at most one block of queries.
inline void attention(const HeadForward& head, Range queries, const AttentionScratch& scratch) {
  const Block block{queries};
  const Rows<float> scores = scratch.tile(0), q = scratch.by_feature(0), y = scratch.by_feature(1);
  RunningSoftmax softmax{};
  std::ranges::fill(softmax.largest, std::numeric_limits<float>::lowest());
  spread(q, head.q, block, head.width, head.scale);
  if (head.bias) clear_rows(y, head.width, {0, block.lanes()});
  for_each_tile(head, block, {0, head.keys}, softmax.largest, [&](const Tile& tile) HWY_ATTR {
    score(scores, scratch.tile(1), head, q, tile, block);
    absorb(softmax, scores, y, head, tile);
    mix_keys(y, head.v, scores, tile, head.width);
  });
  for (Whole at; at.index < block.lanes(); at.index += kLanes) {
    const Floats sum = at.load(softmax.sum);
    const Floats inverse = hn::IfThenZeroElse(sum == all(0), all(1) / sum);
    for (int64_t i = 0; i < head.width; ++i) at.store(y[i], at.load(y[i]) * inverse);
  }
  transpose(head.y.from(queries.begin), y, head.width, queries.size());
  for (int64_t i = 0; i < queries.size(); ++i) {
    const bool blind = softmax.sum[i] == 0;
    head.peaks[queries.begin + i] = blind ? 0 : softmax.largest[i];
    head.log_sums[queries.begin + i] = blind ? 0 : std::log(softmax.sum[i]);
  }
}

// For each query: what was saved, and dy . y, which is the mean gradient of its probabilities.
struct SavedSoftmax {
  HWY_ALIGN float peak[kAttentionTile];
  HWY_ALIGN float log_sum[kAttentionTile];
  HWY_ALIGN float mean_gradient[kAttentionTile];
};

inline SavedSoftmax recall_softmax(const HeadBackward& head, Range queries) {
  SavedSoftmax softmax{};
  for (int64_t i = queries.begin; i < queries.end; ++i) {
    softmax.peak[i - queries.begin] = head.peaks[i];
    softmax.log_sum[i - queries.begin] = head.log_sums[i];
    softmax.mean_gradient[i - queries.begin] = fold<Adding>(
        head.width, [&](auto at) HWY_ATTR { return at.load(head.dy[i]) * at.load(head.y[i]); });
  }
  return softmax;
}

// Turns scores into probabilities with dropout, and the gradients of those into that of the
// scores, times `factor`.
inline void differentiate(const SavedSoftmax& softmax, Rows<float> scores, Rows<float> gradients,
                          const Head& head, const Tile& tile, float factor) {
  const Mask mask = head.mask;
  const Floats scale = all(factor);
  const int64_t rows = tile.keys.size();
  for (Whole at{tile.lanes.begin}; at.index < tile.lanes.end; at.index += kLanes) {
    const Floats peak = at.load(softmax.peak);
    const Floats log_sum = at.load(softmax.log_sum), mean = at.load(softmax.mean_gradient);
    const Words draws = first_draws(head, tile, at);
    for (int64_t row = 0; row < rows; ++row) {
      const Floats p = bounded_exp((at.load(scores[row]) - peak) - log_sum);
      const Floats kept = mask.drops() ? dropout_factors(mask, draws + all_words(row)) : all(1);
      at.store(scores[row], p * kept);
      at.store(gradients[row], p * scale * hn::MulSub(at.load(gradients[row]), kept, mean));
    }
  }
}

inline void backward_block(const HeadBackward& head, Block block, Range keys,
                           const AttentionScratch& scratch) {
  const int64_t width = head.width, first = block.queries.begin, count = block.queries.size();
  const bool wants_dq = head.dq.data != nullptr, wants_dk_dv = head.dk.data != nullptr;
  const bool wants_dbias = head.dbias.data != nullptr;
  const Rows<float> scores = scratch.tile(0), gradients = scratch.tile(1);
  const Rows<float> q = scratch.by_feature(0), dy = scratch.by_feature(1);
  const Rows<float> dq = scratch.by_feature(2);
  const Rows<float> q_rows = scratch.by_query(3), dy_rows = scratch.by_query(4);

  const SavedSoftmax softmax = recall_softmax(head, block.queries);
  spread(q, head.q, block, width, head.scale);
  spread(dy, head.dy, block, width, 1);
  if (wants_dk_dv) {  // In place, the rows' strides would crowd them into a few cache sets.
    copy_rows(q_rows, head.q.from(first), count, width);
    copy_rows(dy_rows, head.dy.from(first), count, width);
  }
  if (wants_dq && head.bias) clear_rows(dq, width, {0, block.lanes()});
  if (wants_dbias) clear_rows(head.dbias.from(first), count, keys);
  for_each_tile(head, block, keys, softmax.peak, [&](const Tile& tile) HWY_ATTR {
    score(scores, gradients, head, q, tile, block);
    match(gradients, head.v, dy, tile, width);
    differentiate(softmax, scores, gradients, head, tile, wants_dbias ? 1 : head.scale);
    if (const int64_t lane = tile.lanes.begin; wants_dbias) {
      transpose(head.dbias.from(first + lane, tile.keys.begin), gradients.from(0, lane),
                tile.keys.size(), count - lane);
    }
    if (wants_dq) mix_keys(dq, head.k, gradients, tile, width);
    if (wants_dk_dv) {
      mix_queries(head.dk, q_rows, gradients, tile, block, width);
      mix_queries(head.dv, dy_rows, scores, tile, block, width);
    }
  });
  if (wants_dq) transpose(head.dq.from(first), dq, width, count);
}

// dq and dbias need all of the keys; dk and dv need all of the queries.
inline void attention_backward(const HeadBackward& head, Range queries, Range keys,
                               const AttentionScratch& scratch) {
  if (head.dk.data != nullptr) {
    clear_rows(head.dk.from(keys.begin), keys.size(), {0, head.width});
    clear_rows(head.dv.from(keys.begin), keys.size(), {0, head.width});
  }
  for_each_piece(queries, scratch.block, [&](Range block) HWY_ATTR {
    if (!head.causal || keys.begin < block.end) backward_block(head, {block}, keys, scratch);
  });
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
