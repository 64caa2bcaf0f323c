// The softmax is taken a tile of keys at a time: each query keeps its largest score so far, and its
// sums are rescaled whenever that grows.

#include "kernels/cuda/device/attention_scores.cuh"

namespace pipefit::cuda {
namespace {

using namespace tiles;

struct RunningSoftmax {
  float largest = -infinity();
  float sum = 0;  // Of exp(score - largest), over this thread's keys only.

  // Turns scores into exp(score - largest). Gives the factor that earlier sums must take.
  __device__ __forceinline__ float take(float (&scores)[4]) {
    float top = largest;
#pragma unroll
    for (const float score : scores) top = fmaxf(top, score);
    top = across_row(top, [](float a, float b) { return fmaxf(a, b); });
    const float shift = top == -infinity() ? 0 : top;
    const float factor = expf(largest - shift);
    largest = top;
    sum *= factor;
#pragma unroll
    for (float& score : scores) {
      score = expf(score - shift);
      sum += score;
    }
    return factor;
  }
};

template <int kTiles>
__device__ __forceinline__ void attend(const AttentionForward& forward, Shared& shared) {
  const AttentionProblem& p = forward.problem;
  const Place place(p, p.queries, true);
  const Dropout dropout(p, place);
  RunningSoftmax softmax[kPatchRows];
  Slice<kTiles> y;
  for (int key = 0; key < place.end_of_keys(p); key += kTile) {
    if (is_hidden<false>(p, place, shared, key)) continue;
    Patch weights =
        dots(p, shared, place.rows(p.q, place.row, p.queries), place.rows(p.k, key, p.keys));
    to_scores<false>(p, place, shared, key, weights);
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) y.scale_row(i, softmax[i].take(weights.at[i]));
    if (p.random) {
#pragma unroll
      for (int n = 0; n < 4 * kPatchRows; ++n) {
        weights.at[n / 4][n % 4] *=
            dropout.factor(p, place.row + own_row(n / 4), key + other_row(n % 4));
      }
    }
    y.add(p, place, shared, weights, place.rows(p.v, key, p.keys), false);
  }
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const int query = place.row + own_row(i);
    const float sum = across_row(softmax[i].sum, Sum());
    const bool blind = sum == 0;
    if (!blind) y.scale_row(i, 1 / sum);
    if (query < p.queries && place.column == 0 && own_quad() == 0) {
      forward.peaks[place.query_index(p, query)] = blind ? 0 : softmax[i].largest;
      forward.log_sums[place.query_index(p, query)] = blind ? 0 : logf(sum);
    }
  }
  y.store(p, place, forward.y, p.queries);
}

}  // namespace

__global__ void __launch_bounds__(kAttentionThreads, 3) attention_narrow(AttentionForward p) {
  __shared__ Shared shared;
  attend<1>(p, shared);
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_wide(AttentionForward p) {
  __shared__ Shared shared;
  attend<2>(p, shared);
}

}  // namespace pipefit::cuda
