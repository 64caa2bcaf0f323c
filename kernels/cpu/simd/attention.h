#pragma once

// What the attention routines are given: one head of one example, and room to work in.

#include <cstdint>

#include "kernels/cpu/range.h"
#include "kernels/cpu/simd/mask.h"

namespace pipefit::cpu {

// Scores are computed in tiles of at most this many keys and queries.
inline constexpr int64_t kAttentionTile = 64;

// The lanes of the widest vector. A block of queries is padded to a multiple of it.
inline constexpr int64_t kQueryGroup = 16;

// [queries, keys] of bools or of floats. Without a bias, both are null.
struct Bias {
  const uint8_t* flags = nullptr;
  const float* values = nullptr;
  int64_t query_stride = 0, key_stride = 0;  // The floats of a query are adjacent.

  explicit operator bool() const { return flags != nullptr || values != nullptr; }
};

struct Head {
  Rows<const float> q, k, v;
  int64_t keys, width;
  float scale;
  bool causal;
  Bias bias;
  Mask mask;  // Its first draw is for query 0 and key 0.
};

struct HeadForward : Head {
  Rows<float> y;
  float *peaks, *log_sums;
};

// Wanted are dq, or dk and dv, or all three, or else dbias alone.
struct HeadBackward : Head {
  Rows<const float> dy, y;
  const float *peaks, *log_sums;
  Rows<float> dq, dk, dv, dbias;
};

// One thread's part of the workspace: two tiles, then panels that each hold a block of queries.
struct AttentionScratch {
  static constexpr int64_t kForwardPanels = 2, kBackwardPanels = 5;

  float* data;
  int64_t block;  // Queries taken at a time: a multiple of kQueryGroup, up to kAttentionTile.
  int64_t width;

  Rows<float> tile(int64_t index) const { return {data + index * kAttentionTile * block, block}; }

  // A panel as [width, block] or as [block, width].
  Rows<float> by_feature(int64_t panel) const { return {data + floats(panel), block}; }
  Rows<float> by_query(int64_t panel) const { return {data + floats(panel), width}; }

  int64_t floats(int64_t panels) const { return (2 * kAttentionTile + panels * width) * block; }
};

}  // namespace pipefit::cpu
