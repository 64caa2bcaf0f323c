// A product is cut into tiles of the output, and each tile into steps along k. One worker computes
// a tile, step by step, with its own part of the workspace as scratch space. So the tiles can
// shrink until any workspace is enough, and no sum depends on how threads are scheduled.

#include <map>
#include <numeric>

#include "ir/error.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

constexpr int64_t kRowGrain = 8, kColumnGrain = 64, kDepthGrain = 16;
constexpr int64_t kMultiplyAddsPerCost = 32;
// oneDNN's panels fall out of the cache when k is long, but each step is a pass over the tile.
constexpr int64_t kLongestSingleStep = 1024, kStep = 512;
constexpr Bytes kLeastScratch = 64 * kKiB, kScratchAlignment = 256;

struct Sizes {
  int64_t m, n, k;
};

// The size of each of `parts` equal pieces.
int64_t piece_size(int64_t size, int64_t parts, int64_t grain) {
  return std::min(size, round_up(ceil_div(size, parts), grain));
}

// The stride of an axis of size 1 may be anything here, but oneDNN tells the layout by it.
MatrixStrides matrix_strides(const TensorSpec& x) {
  const size_t last = x.shape.size() - 1;
  const int64_t rows = x.shape[last - 1], columns = x.shape[last];
  if (columns == 1 || x.strides[last] == 1) return {rows == 1 ? columns : x.strides[last - 1], 1};
  return {1, x.strides[last]};
}

// Of the ways to cut the output into `parts`, the one whose tiles have the least to do: their
// arithmetic, and the copying of their operands into panels.
Sizes first_tile(const Sizes& whole, int64_t parts, GemmCode code) {
  const auto cost = [](const Sizes& tile) { return tile.m * tile.n + 32 * (tile.m + tile.n); };
  Sizes best = whole;
  for (int64_t down = 1; down <= parts; ++down) {
    const Sizes tile = {piece_size(whole.m, down, kRowGrain),
                        piece_size(whole.n, parts / down, kColumnGrain)};
    if (cost(tile) < cost(best)) best = tile;
  }
  const bool single = code == GemmCode::kCompiled || whole.k <= kLongestSingleStep;
  const int64_t steps = single ? 1 : ceil_div(whole.k, kStep);
  best.k = piece_size(whole.k, steps, kDepthGrain);
  return best;
}

Sizes smaller(Sizes tile) {
  int64_t& largest = tile.k >= std::max(tile.m, tile.n) ? tile.k
                     : tile.m >= tile.n                 ? tile.m
                                                        : tile.n;
  if (largest == 1) fail("matmul: oneDNN needs more workspace than the plan grants");
  largest = piece_size(largest, 2, largest > kColumnGrain ? kColumnGrain : 1);
  return tile;
}

class Matmul {
 public:
  Matmul(const KernelSpec& spec, int threads)
      : whole_{spec.outputs[0].shape.end()[-2], spec.outputs[0].shape.back(),
               spec.inputs[0].shape.back()},
        groups_(spec.outputs[0].count() / (whole_.m * whole_.n)),
        a_(matrix_strides(spec.inputs[0])),
        b_(matrix_strides(spec.inputs[1])),
        a_group_(spec.inputs[0].strides[0]),
        b_group_(spec.inputs[1].strides[0]),
        bias_(spec.inputs.size() == 3),
        accumulate_(spec.accumulate),
        team_(threads, spec.outputs[0].count() * whole_.k / kMultiplyAddsPerCost,
              spec.workspace / kLeastScratch),
        scratch_(spec.workspace / team_.workers() / kScratchAlignment * kScratchAlignment),
        tile_(first_tile(whole_, team_.workers() / std::gcd(groups_, team_.workers()),
                         gemm_code(spec))) {
    const GemmCode code = gemm_code(spec);
    const auto fits = [&](const auto& kind) {
      return Gemm::scratch_bytes(kind.second, code) <= scratch_;
    };
    while (!std::ranges::all_of(step_shapes(), fits)) tile_ = smaller(tile_);
    for (const auto& [kind, shape] : step_shapes())
      gemms_.try_emplace(kind, shape, code, team_.workers());
  }

  void operator()(const KernelArgs& args) const {
    const int64_t down = ceil_div(whole_.m, tile_.m), across = ceil_div(whole_.n, tile_.n);
    team_.share(groups_ * down * across, [&](int64_t task, int worker) {
      const int64_t group = task / (down * across);
      const int64_t i = task / across % down * tile_.m, j = task % across * tile_.n;
      for (int64_t k = 0; k < whole_.k; k += tile_.k) {
        gemms_.at(kind_at(i, j, k))(
            {.a = args.input<float>(0) + group * a_group_ + a_.offset(i, k),
             .b = args.input<float>(1) + group * b_group_ + b_.offset(k, j),
             .bias = bias_ ? args.input<float>(2) + j : nullptr,
             .c = args.output<float>(0) + (group * whole_.m + i) * whole_.n + j,
             .scratch = {args.workspace + worker * scratch_, static_cast<size_t>(scratch_)}},
            worker);
      }
    });
  }

 private:
  // Steps differ in their sizes, which are short at the far edges, and in being a tile's first.
  using StepKind = std::tuple<int64_t, int64_t, int64_t, bool>;

  StepKind kind_at(int64_t i, int64_t j, int64_t k) const {
    return {std::min(tile_.m, whole_.m - i), std::min(tile_.n, whole_.n - j),
            std::min(tile_.k, whole_.k - k), k == 0};
  }

  std::map<StepKind, GemmShape> step_shapes() const {
    const auto last = [](int64_t size, int64_t step) { return (size - 1) / step * step; };
    const int64_t last_k = last(whole_.k, tile_.k);
    std::map<StepKind, GemmShape> shapes;
    for (const int64_t i : {int64_t{0}, last(whole_.m, tile_.m)}) {
      for (const int64_t j : {int64_t{0}, last(whole_.n, tile_.n)}) {
        for (const int64_t k : {int64_t{0}, std::min(tile_.k, last_k), last_k}) {
          const StepKind kind = kind_at(i, j, k);
          const auto [m, n, depth, first] = kind;
          shapes[kind] = {
              m, n, depth, a_, b_, {whole_.n, 1}, bias_ && first, accumulate_ || !first};
        }
      }
    }
    return shapes;
  }

  Sizes whole_;
  int64_t groups_;
  MatrixStrides a_, b_;
  int64_t a_group_, b_group_;
  bool bias_, accumulate_;
  Team team_;
  Bytes scratch_;  // For each worker.
  Sizes tile_;
  std::map<StepKind, Gemm> gemms_;
};

Kernel make_matmul(const KernelSpec& spec, int threads) { return Matmul(spec, threads); }

}  // namespace

std::vector<TunedOp> matmul_ops() { return {{"matmul", make_matmul}}; }

}  // namespace pipefit::cpu
