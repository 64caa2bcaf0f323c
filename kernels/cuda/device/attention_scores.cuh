#pragma once

// What the causal mask and the bias do to a tile. The block's own rows are keys or queries, and the
// others start at `first`.

#include "kernels/cuda/device/attention_tiles.cuh"

namespace pipefit::cuda::tiles {

// What element (i, j) of a thread's patch stands for.
template <bool kOwnsKeys>
struct Pair {
  int query, key;

  __device__ __forceinline__ Pair(const Place& place, int first, int i, int j)
      : query(kOwnsKeys ? first + other_row(j) : place.row + own_row(i)),
        key(kOwnsKeys ? place.row + own_row(i) : first + other_row(j)) {}

  __device__ __forceinline__ bool is_seen(const AttentionProblem& p) const {
    return query < p.queries && key < p.keys && (!p.causal || key <= query);
  }

  // What its score gains, if there is a bias.
  __device__ __forceinline__ float term(const AttentionProblem& p, const Place& place) const {
    if (!is_seen(p)) return -infinity();
    const AttentionBias& bias = p.bias;
    const int64_t at = place.example * bias.example_stride + place.head * bias.head_stride +
                       query * bias.query_stride + key * bias.key_stride;
    if (!bias.is_mask) return static_cast<const float*>(bias.data)[at];
    return static_cast<const uint8_t*>(bias.data)[at] != 0 ? 0 : -infinity();
  }
};

// Whether a bool mask hides the whole tile. The block votes through its own rows.
template <bool kOwnsKeys>
__device__ __forceinline__ bool is_hidden(const AttentionProblem& p, const Place& place,
                                          Shared& shared, int first) {
  if (!p.bias.is_mask) return false;
  bool seen = false;
#pragma unroll 1
  for (int i = 0; i < kPatchRows && !seen; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) seen |= Pair<kOwnsKeys>(place, first, i, j).term(p, place) == 0;
  }
  const bool warp_sees = __ballot_sync(kAllLanes, seen) != 0;
  __syncthreads();
  if (threadIdx.x % 32 == 0) shared.own[threadIdx.x / 32].x = warp_sees ? 1 : 0;
  __syncthreads();
  float votes = 0;
#pragma unroll
  for (int warp = 0; warp < kAttentionThreads / 32; ++warp) votes += shared.own[warp].x;
  return votes == 0;
}

// Turns the patch that dots() has just given into scores, which are -inf for pairs that are hidden
// or do not exist. Every kernel must round a score alike, since beside a large bias one rounding
// is a large step.
template <bool kOwnsKeys>
__device__ __forceinline__ void to_scores(const AttentionProblem& p, const Place& place,
                                          Shared& shared, int first, Patch& patch) {
  if (!p.bias.data) {
#pragma unroll
    for (int n = 0; n < 4 * kPatchRows; ++n) {
      float& score = patch.at[n / 4][n % 4];
      score =
          Pair<kOwnsKeys>(place, first, n / 4, n % 4).is_seen(p) ? score * p.scale : -infinity();
    }
    return;
  }
  // The terms pass through the warp's own rows: a whole patch of addresses would spill registers.
  __syncwarp();
#pragma unroll 1
  for (int i = 0; i < kPatchRows; ++i) {
    const auto term = [&](int j) { return Pair<kOwnsKeys>(place, first, i, j).term(p, place); };
    shared.own[slot(own_row(i), own_quad())] = float4{term(0), term(1), term(2), term(3)};
  }
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const float4 quad = shared.own[slot(own_row(i), own_quad())];
    const float terms[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float& score = patch.at[i][j];
      score = terms[j] == -infinity() ? terms[j] : fmaf(score, p.scale, terms[j]);
    }
  }
}

}  // namespace pipefit::cuda::tiles
