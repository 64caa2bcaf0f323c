// A product of any size. A block of b is copied into panels that stay in the second cache, a few
// rows of a stay in the first while they meet each panel, and their sums stay in the registers.
// Highway includes this file once for each target.

#include "kernels/cpu/simd/gemm.h"

#include <array>
#include <utility>

#include "ir/ops/matmul.h"
#include "kernels/cpu/simd/targets.h"

#define HWY_DISABLED_TARGETS (~PIPEFIT_SIMD_TARGETS)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {
namespace {

// The sums of a strip and a panel, one row of the panel and one number of a fill the registers.
constexpr int kStripRows = 6;
constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// Of a block of b. Processors with wider vectors have a larger second cache.
constexpr int64_t kDepth = 384, kBlockFloats = (kLanes >= 16 ? 128 : 48) * int64_t{1024};
// A transposed a is copied this many rows at a time, so that all of each cache line is used.
constexpr int64_t kBandRows = int64_t{8} * kStripRows;
// Rows of b that are at most this far apart are as good as panels, unless they straddle cache lines
// and are read often.
constexpr int64_t kNearRows = 320;

// A strip of a times a panel of b, which can be read in whole vectors.
struct Meeting {
  LeftFactor a;
  Rows<const float> b;
  Rows<float> c;
  const float* bias;  // Or null.
  int64_t depth, columns;
  bool accumulate;
};

template <int Height, int Vectors>
void meet(const Meeting& m) {
  const Rows<float> c = m.c;
  Floats sums[Height][Vectors];
  HWY_UNROLL(24)
  for (int64_t n = 0; n < int64_t{Height} * Vectors; ++n) {
    sums[n / Vectors][n % Vectors] = all(0);
    hwy::Prefetch(c[n / Vectors] + n % Vectors * kLanes);
  }
  const float *a = m.a.data, *b = m.b.data;
  HWY_ASSUME(m.depth > 0);
  HWY_UNROLL(2)
  for (int64_t k = m.depth; k > 0; --k, a += m.a.depth_stride, b += m.b.stride) {
    HWY_UNROLL(24)
    for (int64_t n = 0; n < int64_t{Height} * Vectors; ++n) {
      const int64_t i = n / Vectors, j = n % Vectors;
      sums[i][j] = hn::MulAdd(all(a[i * m.a.row_stride]), Whole{j * kLanes}.load(b), sums[i][j]);
    }
  }
  const float* const bias = m.bias;
  const bool accumulate = m.accumulate;
  const auto finish = [&](auto at, float* row, Floats sum) HWY_ATTR {
    if (bias) sum = sum + at.load(bias);
    at.store(row, accumulate ? sum + at.load(row) : sum);
  };
  const int64_t last = m.columns - (Vectors - 1) * kLanes;
  HWY_UNROLL(24)
  for (int64_t n = 0; n < int64_t{Height} * Vectors; ++n) {
    const int64_t i = n / Vectors, j = n % Vectors;
    if (j + 1 < Vectors || last == kLanes) {
      finish(Whole{j * kLanes}, c[i], sums[i][j]);
    } else {
      finish(Partial{j * kLanes, static_cast<size_t>(last)}, c[i], sums[i][j]);
    }
  }
}

template <int... N>
constexpr auto meetings(std::integer_sequence<int, N...> /*numbers*/) {
  return std::array{&meet<N / kPanelVectors + 1, N % kPanelVectors + 1>...};
}
constexpr auto kMeetings = meetings(std::make_integer_sequence<int, kStripRows * kPanelVectors>());

// Some rows and columns of b. The first `in_place` columns are read where they lie.
struct Block {
  const float* data;
  MatrixStrides strides;
  int64_t depth, columns, in_place;
  float* panels;
  int64_t given_stride;  // GemmShape::panel_stride.

  Rows<float> copy(int64_t column) const { return {panels + column * depth, kPanelWidth}; }
  Rows<const float> panel(int64_t column) const {
    if (column < in_place && given_stride != 0)
      return {data + column / kPanelColumns * given_stride + column % kPanelColumns, kPanelColumns};
    if (column < in_place) return {data + column, strides.row};
    return copy(column);
  }
};

void fill_panels(const Block b) {
  if (b.strides.column == 1) {
    for (int64_t k = 0; k < b.depth; ++k) {
      const float* const row = b.data + k * b.strides.row;
      for_each_vector({b.in_place, b.columns}, [&](auto at) HWY_ATTR {
        const int64_t within = at.index & (kPanelWidth - 1);
        Whole{within}.store(b.copy(at.index - within)[k], at.load(row));
      });
    }
    return;
  }
  for (int64_t column = 0; column < b.columns; column += kLanes) {
    const Rows<const float> from = {b.data + column * b.strides.column, b.strides.column};
    const Rows<float> to = b.copy(column - column % kPanelWidth).from(0, column % kPanelWidth);
    const int64_t last = std::min(kLanes, b.columns - column) - 1;  // Repeated to fill a vector.
    for_each_vector({0, b.depth}, [&](auto at) HWY_ATTR {
      Floats square[kLanes];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) square[i] = at.load(from[std::min(i, last)]);
      transpose_square(square);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        if (at.index + i < b.depth) Whole{}.store(to[at.index + i], square[i]);
      }
    });
  }
}

// `all_rows` has the a, c and bias of the whole block.
void multiply_rows(const Meeting& all_rows, int64_t rows, const Block& b) {
  Meeting m = all_rows;
  for (int64_t row = 0; row < rows;) {
    // Two strips of middling height are faster than a full one and a thin one.
    const int64_t rest = rows - row;
    const int64_t height = rest <= kStripRows ? rest : std::min<int64_t>(kStripRows, rest / 2 + 1);
    m.a.data = all_rows.a.data + row * m.a.row_stride;
    for (int64_t column = 0; column < b.columns; column += kPanelWidth) {
      m.b = b.panel(column);
      m.c = all_rows.c.from(row, column);
      m.bias = all_rows.bias ? all_rows.bias + column : nullptr;
      m.columns = std::min(kPanelWidth, b.columns - column);
      kMeetings[(height - 1) * kPanelVectors + (m.columns - 1) / kLanes](m);
    }
    row += height;
  }
}

// The step that cuts `size` into the fewest and most even pieces. `most` is a multiple of `grain`.
int64_t even_step(int64_t size, int64_t most, int64_t grain) {
  return round_up(ceil_div(size, ceil_div(size, most)), grain);
}

}  // namespace

void gemm(const GemmShape& s, const GemmOperands& operands) {
  const int64_t room = std::ssize(operands.scratch) / int64_t{sizeof(float)};
  const int64_t band_rows = s.a.column == 1 ? 0 : kBandRows;
  const int64_t affordable = room / (band_rows + 4 * kPanelWidth) / kLanes * kLanes;
  const int64_t depth = even_step(s.k, std::min(kDepth, affordable), kLanes);
  const int64_t panels = std::min(kBlockFloats, room - band_rows * depth) / depth / kPanelWidth;
  const int64_t grain = s.panel_stride != 0 ? kPanelColumns : kPanelWidth;
  const int64_t width = even_step(s.n, panels * kPanelWidth / grain * grain, grain);
  const Rows<float> band = {reinterpret_cast<float*>(operands.scratch.data()), band_rows};
  const bool in_place =
      s.b.column == 1 && s.b.row <= kNearRows && (s.b.row % kLanes == 0 || s.m <= kBandRows);

  for (int64_t j = 0; j < s.n; j += width) {
    for (int64_t k = 0; k < s.k; k += depth) {
      const int64_t columns = std::min(width, s.n - j);
      const Block b = {.data = operands.b + s.offset_in_b(k, j),
                       .strides = s.b,
                       .depth = std::min(depth, s.k - k),
                       .columns = columns,
                       .in_place = in_place ? columns / kPanelWidth * kPanelWidth : 0,
                       .panels = band[depth],
                       .given_stride = s.panel_stride};
      fill_panels(b);
      const int64_t step = band_rows > 0 ? band_rows : s.m;
      for (int64_t i = 0; i < s.m; i += step) {
        const int64_t rows = std::min(step, s.m - i);
        const float* const a = operands.a + s.a.offset(i, k);
        if (band_rows > 0) copy_rows(band, {a, s.a.column}, b.depth, rows);
        multiply_rows({.a = band_rows > 0 ? transposed(band) : plain({a, s.a.row}),
                       .c = {operands.c + s.c.offset(i, j), s.c.row},
                       .bias = s.bias && k == 0 ? operands.bias + j : nullptr,
                       .depth = b.depth,
                       .accumulate = s.accumulate || k > 0},
                      rows, b);
      }
    }
  }
}

static_assert((kBandRows + 4 * kPanelWidth) * kLanes * Bytes{sizeof(float)} <= kLeastGemmScratch);

GemmRoutine target_gemm() { return gemm; }

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pipefit::cpu {

HWY_EXPORT(target_gemm);

GemmRoutine gemm_routine() { return HWY_DYNAMIC_DISPATCH(target_gemm)(); }

}  // namespace pipefit::cpu
#endif
