// A product is cut into tiles of the output, and each tile into steps along k. One worker computes
// a tile, step by step, with its own part of the workspace as scratch space. So the tiles can
// shrink until any workspace is enough, and no sum depends on how threads are scheduled.
// Halves that the processor cannot multiply are widened into that space a step at a time, and a
// tile whose result is a half is summed there.

#include "kernels/cpu/matmul.h"

#include <map>
#include <numeric>

#include "ir/error.h"
#include "ir/ops/matmul.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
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

MatrixStrides dense_like(MatrixStrides strides, int64_t rows, int64_t columns) {
  return strides.column == 1 ? MatrixStrides{columns, 1} : MatrixStrides{1, rows};
}

// Into a matrix that is dense_like(strides).
const float* widened(const HalfRoutines& half, float* to, const void* from, MatrixStrides strides,
                     int64_t rows, int64_t columns) {
  const bool by_rows = strides.column == 1;
  const int64_t length = by_rows ? columns : rows, apart = by_rows ? strides.row : strides.column;
  for (int64_t line = 0; line < (by_rows ? rows : columns); ++line)
    half.widen(to + line * length, static_cast<const uint16_t*>(from) + line * apart, length);
  return to;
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
  Matmul(GemmCode code, const KernelSpec& spec, int threads)
      : whole_{spec.outputs[0].shape.end()[-2], spec.outputs[0].shape.back(),
               spec.inputs[0].shape.back()},
        groups_(spec.outputs[0].count() / (whole_.m * whole_.n)),
        a_(matrix_strides(spec.inputs[0])),
        b_(matrix_strides(spec.inputs[1])),
        a_group_(spec.inputs[0].strides[0]),
        b_group_(spec.inputs[1].strides[0]),
        panel_stride_(spec.attributes.has(kPanels) ? b_group_ : 0),
        element_(size_of(spec.inputs[0].dtype)),
        widens_(code == GemmCode::kBFloat16 ? nullptr : routines().half(spec.inputs[0].dtype)),
        narrows_(routines().half(spec.outputs[0].dtype)),
        bias_(spec.inputs.size() == 3),
        accumulate_(spec.accumulate),
        team_(threads, spec.outputs[0].count() * whole_.k / kMultiplyAddsPerCost,
              spec.workspace / kLeastScratch),
        scratch_(spec.workspace / team_.workers() / kScratchAlignment * kScratchAlignment),
        tile_(first_tile(whole_, team_.workers() / std::gcd(groups_, team_.workers()), code)) {
    const auto fits = [&](const auto& kind) {
      return staging_bytes() < scratch_ &&
             staging_bytes() + Gemm::scratch_bytes(kind.second, code) <= scratch_;
    };
    while (!std::ranges::all_of(step_shapes(), fits)) tile_ = smaller(tile_);
    for (const auto& [kind, shape] : step_shapes())
      gemms_.try_emplace(kind, shape, code, team_.workers());
  }

  void operator()(const KernelArgs& args) const {
    const int64_t down = ceil_div(whole_.m, tile_.m), across = ceil_div(whole_.n, tile_.n);
    team_.share(groups_ * down * across, [&](int64_t task, int worker) {
      compute_tile(args, task / (down * across), task / across % down * tile_.m,
                   task % across * tile_.n, worker);
    });
  }

 private:
  // The floats that the staged a, b and c take.
  std::array<int64_t, 3> staged() const {
    const auto room = [](const HalfRoutines* needed, int64_t count) {
      return needed != nullptr ? round_up(count, kScratchAlignment / Bytes{sizeof(float)}) : 0;
    };
    return {room(widens_, tile_.m * tile_.k), room(widens_, tile_.k * tile_.n),
            room(narrows_, tile_.m * tile_.n)};
  }
  Bytes staging_bytes() const {
    const auto [a, b, c] = staged();
    return (a + b + c) * Bytes{sizeof(float)};
  }

  void compute_tile(const KernelArgs& args, int64_t group, int64_t i, int64_t j, int worker) const {
    std::byte* const share = args.workspace + worker * scratch_;
    auto* const staged_a = reinterpret_cast<float*>(share);
    float* const staged_b = staged_a + staged()[0];
    const int64_t corner = (group * whole_.m + i) * whole_.n + j;
    float* const c = narrows_ != nullptr ? staged_b + staged()[1] : args.output<float>(0) + corner;
    const auto factor = [&](size_t input, int64_t offset) -> const void* {
      return args.input<std::byte>(input) + offset * element_;
    };
    for (int64_t k = 0; k < whole_.k; k += tile_.k) {
      const StepKind kind = kind_at(i, j, k);
      const void* a = factor(0, group * a_group_ + a_.offset(i, k));
      const void* b =
          factor(1, group * b_group_ +
                        GemmShape{.b = b_, .panel_stride = panel_stride_}.offset_in_b(k, j));
      if (widens_ != nullptr) {
        const auto [m, n, depth, first] = kind;
        a = widened(*widens_, staged_a, a, a_, m, depth);
        b = widened(*widens_, staged_b, b, b_, depth, n);
      }
      gemms_.at(kind)({.a = static_cast<const float*>(a),
                       .b = static_cast<const float*>(b),
                       .bias = bias_ ? args.input<float>(2) + j : nullptr,
                       .c = c,
                       .scratch = {share + staging_bytes(), share + scratch_}},
                      worker);
    }
    const auto [m, n, depth, first] = kind_at(i, j, 0);
    for (int64_t row = 0; narrows_ != nullptr && row < m; ++row)
      narrows_->narrow(args.output<uint16_t>(0) + corner + row * whole_.n, c + row * n, n);
  }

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
          shapes[kind] = {m,
                          n,
                          depth,
                          widens_ != nullptr ? dense_like(a_, m, depth) : a_,
                          widens_ != nullptr ? dense_like(b_, depth, n) : b_,
                          {narrows_ != nullptr ? n : whole_.n, 1},
                          bias_ && first,
                          accumulate_ || !first,
                          panel_stride_};
        }
      }
    }
    return shapes;
  }

  Sizes whole_;
  int64_t groups_;
  MatrixStrides a_, b_;
  int64_t a_group_, b_group_, panel_stride_;
  Bytes element_;                          // Of a factor.
  const HalfRoutines *widens_, *narrows_;  // For the factors and for the result, or null.
  bool bias_, accumulate_;
  Team team_;
  Bytes scratch_;  // For each worker.
  Sizes tile_;
  std::map<StepKind, Gemm> gemms_;
};

Kernel make_matmul(const KernelSpec& spec, int threads) {
  if (spec.attributes.has(kPanels)) return make_matmul_with(GemmCode::kCompiled, spec, threads);
  const bool is_native =
      spec.inputs[0].dtype == DType::kBFloat16 && is_made_once(spec) && has_bfloat16_products();
  return make_matmul_with(is_native ? GemmCode::kBFloat16 : gemm_code(spec), spec, threads);
}

}  // namespace

Kernel make_matmul_with(GemmCode code, const KernelSpec& spec, int threads) {
  return Matmul(code, spec, threads);
}

std::vector<TunedOp> matmul_ops() { return {{"matmul", make_matmul}}; }

}  // namespace pipefit::cpu
