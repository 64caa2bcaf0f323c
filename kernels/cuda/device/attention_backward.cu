// Each sum has one owner, so nothing is added atomically: one kernel gives a block some keys and
// another some queries, and both compute the probabilities again from what was saved.

#include "kernels/cuda/device/attention_scores.cuh"

namespace pipefit::cuda {
namespace {

using namespace tiles;

// dy . y of own row i, for each thread that shares the row.
__device__ __forceinline__ float row_dot(const AttentionBackward& backward, const Place& place,
                                         int i) {
  const AttentionProblem& p = backward.problem;
  const Rows dy = place.rows(backward.dy, place.row + own_row(i), p.queries);
  const Rows y = place.rows(backward.y, place.row + own_row(i), p.queries);
  float sum = 0;
  for (int column = own_quad(); y.count > 0 && column < p.width; column += kQuads) {
    sum += dy.data[column] * y.data[column];
  }
  return across_row(sum, Sum());
}

// Turns scores into the probabilities after dropout, and dy . v into the gradient of the scores
// times `factor`. The block's own rows are keys or queries, and the others start at `first`.
// dot_of(a, query) is dy . y of the patch's query number a.
template <bool kOwnsKeys, class Dot>
__device__ __forceinline__ void differentiate(const AttentionBackward& backward, const Place& place,
                                              int first, Dot dot_of, float factor, Patch& weights,
                                              Patch& gradients) {
  constexpr int kQueries = kOwnsKeys ? 4 : kPatchRows, kKeys = kOwnsKeys ? kPatchRows : 4;
  const AttentionProblem& p = backward.problem;
  const Dropout dropout(p, place);
  const int64_t first_query = place.query_index(p, 0);
  const auto key_of = [&](int b) {
    return kOwnsKeys ? place.row + own_row(b) : first + other_row(b);
  };
#pragma unroll
  for (int a = 0; a < kQueries; ++a) {
    const int query = kOwnsKeys ? first + other_row(a) : place.row + own_row(a);
    const bool exists = query < p.queries;
    const float peak = exists ? backward.peaks[first_query + query] : 0;
    const float log_sum = exists ? backward.log_sums[first_query + query] : 0;
    const float mean = exists ? dot_of(a, query) : 0;
    float kept[kKeys];
#pragma unroll
    for (float& gain : kept) gain = 1;
    if (p.random) {
#pragma unroll
      for (int b = 0; b < kKeys; ++b) kept[b] = dropout.factor(p, query, key_of(b));
    }
#pragma unroll
    for (int b = 0; b < kKeys; ++b) {
      float& weight = kOwnsKeys ? weights.at[b][a] : weights.at[a][b];
      float& gradient = kOwnsKeys ? gradients.at[b][a] : gradients.at[a][b];
      const float probability = expf((weight - peak) - log_sum);
      gradient = weight != -infinity() ? probability * (gradient * kept[b] - mean) * factor : 0;
      weight = probability * kept[b];
    }
  }
}

// The same for the gradient of q . k, with the dots that attention_row_dots left.
template <bool kOwnsKeys>
__device__ __forceinline__ void differentiate(const AttentionBackward& backward, const Place& place,
                                              int first, Patch& weights, Patch& gradients) {
  const AttentionProblem& p = backward.problem;
  const float* left = backward.dq + place.offset(p, 0, p.queries);
  const auto dot_of = [&](int, int query) { return left[int64_t{query} * p.heads * p.width]; };
  differentiate<kOwnsKeys>(backward, place, first, dot_of, p.scale, weights, gradients);
}

template <int kTiles, bool kDk, bool kDv>
__device__ __forceinline__ void key_gradients(const AttentionBackward& backward, Shared& shared) {
  const AttentionProblem& p = backward.problem;
  const Place place(p, p.keys, false);
  Slice<kTiles> dk, dv;
  for (int query = p.causal ? place.row : 0; query < p.queries; query += kTile) {
    if (is_hidden<true>(p, place, shared, query)) continue;
    const Rows q = place.rows(p.q, query, p.queries);
    const Rows dy = place.rows(backward.dy, query, p.queries);
    Patch weights = dots(p, shared, place.rows(p.k, place.row, p.keys), q);
    to_scores<true>(p, place, shared, query, weights);
    Patch gradients = kDk ? dots(p, shared, place.rows(p.v, place.row, p.keys), dy) : Patch{};
    differentiate<true>(backward, place, query, weights, gradients);
    if (kDv) dv.add(p, place, shared, weights, dy, kDk);
    if (kDk) dk.add(p, place, shared, gradients, q, false);
  }
  if (kDk) dk.store(p, place, backward.dk, p.keys);
  if (kDv) dv.store(p, place, backward.dv, p.keys);
}

template <int kTiles>
__device__ __forceinline__ void query_gradients(const AttentionBackward& backward, Shared& shared) {
  const AttentionProblem& p = backward.problem;
  const Place place(p, p.queries, true);
  Slice<kTiles> dq;
  for (int key = 0; key < place.end_of_keys(p); key += kTile) {
    if (is_hidden<false>(p, place, shared, key)) continue;
    const Rows k = place.rows(p.k, key, p.keys), v = place.rows(p.v, key, p.keys);
    Patch gradients = dots(p, shared, place.rows(backward.dy, place.row, p.queries), v);
    Patch weights = dots(p, shared, place.rows(p.q, place.row, p.queries), k);
    to_scores<false>(p, place, shared, key, weights);
    differentiate<false>(backward, place, key, weights, gradients);
    dq.add(p, place, shared, gradients, k, true);
  }
  dq.store(p, place, backward.dq, p.queries);
}

__device__ __forceinline__ void bias_gradients(const AttentionBackward& backward, Shared& shared) {
  const AttentionProblem& p = backward.problem;
  const Place place(p, p.queries, true);
  float row_dots[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) row_dots[i] = row_dot(backward, place, i);
  for (int key = 0; key < p.keys; key += kTile) {
    Patch gradients{};
    if (key < place.end_of_keys(p)) {
      Patch weights =
          dots(p, shared, place.rows(p.q, place.row, p.queries), place.rows(p.k, key, p.keys));
      to_scores<false>(p, place, shared, key, weights);
      gradients = dots(p, shared, place.rows(backward.dy, place.row, p.queries),
                       place.rows(p.v, key, p.keys));
      const auto dot_of = [&](int i, int) { return row_dots[i]; };
      differentiate<false>(backward, place, key, dot_of, 1, weights, gradients);
    }
#pragma unroll
    for (int n = 0; n < 4 * kPatchRows; ++n) {
      const int row = place.row + own_row(n / 4), column = key + other_row(n % 4);
      if (row >= p.queries || column >= p.keys) continue;
      backward.dbias[place.query_index(p, row) * p.keys + column] = gradients.at[n / 4][n % 4];
    }
  }
}

}  // namespace

__global__ void __launch_bounds__(kAttentionThreads) attention_row_dots(AttentionBackward p) {
  const AttentionProblem& problem = p.problem;
  const Place place(problem, problem.queries, false);
  for (int i = 0; i < kPatchRows; ++i) {
    const int query = place.row + own_row(i);
    const float sum = row_dot(p, place, i);
    if (query < problem.queries && own_quad() == 0) {
      p.dq[place.offset(problem, query, problem.queries)] = sum;
    }
  }
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_dkv_narrow(AttentionBackward p) {
  __shared__ Shared shared;
  key_gradients<1, true, true>(p, shared);
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_dkv_wide(AttentionBackward p) {
  __shared__ Shared shared;
  // In two passes, since the registers cannot hold both results.
  key_gradients<2, true, false>(p, shared);
  key_gradients<2, false, true>(p, shared);
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_dq_narrow(AttentionBackward p) {
  __shared__ Shared shared;
  query_gradients<1>(p, shared);
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_dq_wide(AttentionBackward p) {
  __shared__ Shared shared;
  query_gradients<2>(p, shared);
}

__global__ void __launch_bounds__(kAttentionThreads, 2) attention_dbias(AttentionBackward p) {
  __shared__ Shared shared;
  bias_gradients(p, shared);
}

}  // namespace pipefit::cuda
