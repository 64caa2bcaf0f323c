#pragma once

// The two products of 64 x 64 tiles that attention is made of. A warp has 16 of the block's own
// rows, and a thread keeps a patch of 8 rows by 4 columns in registers, so it does 128
// multiply-adds for 12 reads of shared memory. A "quad" is four floats, moved as one.

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/reduce.cuh"

namespace pipefit::cuda::tiles {

inline constexpr int kTile = kAttentionTile;
inline constexpr int kQuads = kTile / 4;  // In a row of a tile. As many threads share the row.
inline constexpr int kPatchRows = kTile * kQuads / kAttentionThreads;

struct Patch {
  float at[kPatchRows][4];
};

// 32 KiB, so that two blocks fit on a multiprocessor of any card.
struct Shared {
  float4 own[kTile * kQuads];    // The block's rows, or their weights.
  float4 other[kTile * kQuads];  // The rows that they meet.
};

// The rows of one head from some row on. Those past `count` read as zeros.
struct Rows {
  const float* data;
  int64_t stride;
  int count;
};

// Quads are permuted within their row, so that eight rows in a run lie in different banks.
__device__ __forceinline__ int slot(int row, int quad) { return row * kQuads + (quad ^ (row & 7)); }

// Even and odd lanes have rows that are four apart, and so use opposite halves of the banks.
__device__ __forceinline__ int own_row(int i) {
  const int thread = threadIdx.x;
  return thread / 32 * 16 + i / 4 * 8 + thread % 2 * 4 + i % 4;
}
__device__ __forceinline__ int own_quad() { return threadIdx.x % 32 / 2; }

// The other row that column j of a patch of scores stands for.
__device__ __forceinline__ int other_row(int j) { return own_quad() + kQuads * j; }

// Folds over the threads that share a row, and gives each of them the same bits.
template <class Fold>
__device__ __forceinline__ float across_row(float value, Fold fold) {
#pragma unroll
  for (int lanes = 2; lanes < 32; lanes *= 2) {
    value = fold(value, __shfl_xor_sync(kAllLanes, value, lanes));
  }
  return value;
}

// Where the block works.
struct Place {
  int example, head;
  int row;     // The first of its own.
  int column;  // The first of its slice.

  // The blocks of a head are neighbours, for the cache. With `last_first` its tiles go backwards,
  // which starts the causal queries that have most to do first.
  __device__ __forceinline__ Place(const AttentionProblem& p, int length, bool last_first) {
    const unsigned count = (length + kTile - 1) / kTile;
    const unsigned tile = blockIdx.x % count, slice = blockIdx.x / count;
    row = (last_first ? count - 1 - tile : tile) * kTile;
    column = slice % p.slices * kAttentionSlice;
    head = slice / p.slices % p.heads;
    example = slice / p.slices / p.heads;
  }

  __device__ __forceinline__ Rows rows(const AttentionInput& x, int first, int length) const {
    return {x.data + example * x.example_stride + head * x.head_stride + first * x.row_stride,
            x.row_stride, length - first};
  }

  // The offset of the block's slice of a row in a dense result.
  __device__ __forceinline__ int64_t offset(const AttentionProblem& p, int at, int length) const {
    return ((int64_t{example} * length + at) * p.heads + head) * p.width + column;
  }

  __device__ __forceinline__ int64_t query_index(const AttentionProblem& p, int query) const {
    return (int64_t{example} * p.heads + head) * p.queries + query;
  }

  // The keys from this one on are hidden from all of the block's queries.
  __device__ __forceinline__ int end_of_keys(const AttentionProblem& p) const {
    return p.causal ? min(p.keys, row + kTile) : p.keys;
  }
};

// What dropout multiplies the probabilities of the block's head by.
class Dropout {
 public:
  __device__ __forceinline__ Dropout(const AttentionProblem& p, const Place& place)
      : key_(p.random ? example_key(*p.random, p.stream, place.example) : 0),
        first_(static_cast<uint32_t>(place.head) * p.queries) {}

  __device__ __forceinline__ float factor(const AttentionProblem& p, int query, int key) const {
    return random_bits(key_, (first_ + query) * p.keys + key) >= p.threshold ? p.kept_factor : 0;
  }

 private:
  uint64_t key_;
  uint32_t first_;
};

// The block copies a tile of x, from `column` on, to shared memory.
__device__ __forceinline__ void stage(const AttentionProblem& p, float4* tile, const Rows& x,
                                      int column) {
  constexpr int kStep = kAttentionThreads / kQuads;
  static_assert(kStep % 8 == 0, "all rows of a thread are permuted alike");
  const int row = threadIdx.x / kQuads, quad = threadIdx.x % kQuads;
  const int columns = p.width - column - 4 * quad, rows = columns > 0 ? x.count - row : 0;
  const float* from = x.data + row * x.stride + column + 4 * quad;
  float4* to = tile + slot(row, quad);
  if (p.aligned) {
#pragma unroll
    for (int i = 0; i < kTile; i += kStep, from += kStep * x.stride) {
      to[i * kQuads] = i < rows ? __ldg(reinterpret_cast<const float4*>(from)) : float4{};
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < kTile; i += kStep, from += kStep * x.stride) {
    const auto read = [&](int j) { return i < rows && j < columns ? __ldg(from + j) : 0.0F; };
    to[i * kQuads] = float4{read(0), read(1), read(2), read(3)};
  }
}

// The dot product of each own row with each other row. Leaves the last columns of `other` staged.
__device__ __forceinline__ Patch dots(const AttentionProblem& p, Shared& shared, const Rows& own,
                                      const Rows& other) {
  Patch sums{};
#pragma unroll 1
  for (int column = 0; column < p.width; column += kTile) {
    __syncthreads();
    stage(p, shared.own, own, column);
    stage(p, shared.other, other, column);
    __syncthreads();
    const int quads = min((p.width - column + 3) / 4, int{kQuads});
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
      float4 b[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) b[j] = shared.other[slot(own_quad(), quad) + j * kQuads * kQuads];
#pragma unroll
      for (int i = 0; i < kPatchRows; ++i) {
        const float4 a = shared.own[slot(own_row(i), quad)];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          sums.at[i][j] = sums.at[i][j] + a.x * b[j].x + a.y * b[j].y + a.z * b[j].z + a.w * b[j].w;
        }
      }
    }
  }
  return sums;
}

// sums += weights x the staged tile. Quad t of the weights goes with rows t, t + 16 and so on.
__device__ __forceinline__ void add_staged(const Shared& shared, Patch& sums) {
#pragma unroll 1
  for (int quad = 0; quad < kQuads; ++quad) {
    float4 b[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = shared.other[slot(quad, own_quad()) + j * kQuads * kQuads];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      const float4 a = shared.own[slot(own_row(i), quad)];
      float* sum = sums.at[i];
      sum[0] = sum[0] + a.x * b[0].x + a.y * b[1].x + a.z * b[2].x + a.w * b[3].x;
      sum[1] = sum[1] + a.x * b[0].y + a.y * b[1].y + a.z * b[2].y + a.w * b[3].y;
      sum[2] = sum[2] + a.x * b[0].z + a.y * b[1].z + a.z * b[2].z + a.w * b[3].z;
      sum[3] = sum[3] + a.x * b[0].w + a.y * b[1].w + a.z * b[2].w + a.w * b[3].w;
    }
  }
}

// The block's slice of a result. A thread has one quad of each tile of columns.
template <int kTiles>
struct Slice {
  Patch patches[kTiles] = {};

  // Adds weights x `other`. `last_met` says that the last call of dots() was on the same rows.
  __device__ __forceinline__ void add(const AttentionProblem& p, const Place& place, Shared& shared,
                                      const Patch& weights, const Rows& other, bool last_met) {
    __syncwarp();  // No other warp reads these rows.
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      const float* w = weights.at[i];
      shared.own[slot(own_row(i), own_quad())] = float4{w[0], w[1], w[2], w[3]};
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (kTiles == 1 && last_met) {
        __syncwarp();
      } else {
        __syncthreads();
        stage(p, shared.other, other, place.column + tile * kTile);
        __syncthreads();
      }
      add_staged(shared, patches[tile]);
    }
  }

  __device__ __forceinline__ void scale_row(int i, float factor) {
#pragma unroll
    for (int j = 0; j < 4 * kTiles; ++j) patches[j / 4].at[i][j % 4] *= factor;
  }

  __device__ __forceinline__ void store(const AttentionProblem& p, const Place& place,
                                        float* result, int length) const {
#pragma unroll
    for (int n = 0; n < kPatchRows * kTiles; ++n) {
      const int row = place.row + own_row(n / kTiles), column = n % kTiles * kTile + 4 * own_quad();
      const int columns = p.width - place.column - column;
      if (row >= length || columns <= 0) continue;
      const float* sum = patches[n % kTiles].at[n / kTiles];
      float* to = result + place.offset(p, row, length) + column;
      if (p.aligned) {
        *reinterpret_cast<float4*>(to) = float4{sum[0], sum[1], sum[2], sum[3]};
        continue;
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (j < columns) to[j] = sum[j];
      }
    }
  }
};

}  // namespace pipefit::cuda::tiles
