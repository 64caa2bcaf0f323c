#pragma once

#include "ir/random.h"
#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

// A block owns this many queries, or keys, of one head, and meets the others a tile at a time.
inline constexpr int kAttentionTile = 64;
inline constexpr int kAttentionThreads = 128;

// A block sums at most this many columns of a result: the "narrow" kernels serve heads no wider
// than a tile, and the "wide" ones all others. Each slice of a head computes the scores again.
inline constexpr int kAttentionSlice = 2 * kAttentionTile;

// [batch, length, heads, width], with adjacent elements along the width.
struct AttentionInput {
  const float* data;
  int64_t example_stride, row_stride, head_stride;
};

// [batch, heads, queries, keys], of bools or of floats.
struct AttentionBias {
  const void* data;  // Null without a bias.
  bool is_mask;
  int64_t example_stride, head_stride, query_stride, key_stride;
};

struct AttentionProblem {
  AttentionInput q, k, v;
  AttentionBias bias;
  int queries, keys, heads, width, slices;
  float scale;
  bool causal;
  bool aligned;  // Whether each row of each operand is a run of whole, aligned float4.

  const RandomState* random;  // Null without dropout.
  int64_t stream;
  uint32_t threshold;
  float kept_factor;
};

struct AttentionForward {
  AttentionProblem problem;
  float *y, *peaks, *log_sums;
};

struct AttentionBackward {
  AttentionProblem problem;
  AttentionInput dy, y;
  const float *peaks, *log_sums;
  float *dq, *dk, *dv, *dbias;
};

// The grid of each is [batch, heads, slices, tiles], flattened. The tiles are those of the keys for
// attention_dkv, and of the queries otherwise.
__global__ void attention_narrow(AttentionForward p);
__global__ void attention_wide(AttentionForward p);

// To be run in this order. The first leaves dy . y of each query in dq, at the start of each slice,
// which spares a workspace that would grow with the batch. The last overwrites it.
__global__ void attention_row_dots(AttentionBackward p);
__global__ void attention_dkv_narrow(AttentionBackward p);
__global__ void attention_dkv_wide(AttentionBackward p);
__global__ void attention_dq_narrow(AttentionBackward p);
__global__ void attention_dq_wide(AttentionBackward p);

// Writes only dbias, and takes heads of any width as one slice.
__global__ void attention_dbias(AttentionBackward p);

}  // namespace pipefit::cuda
