// The lanes of a vector are channels, so small images fill them as well as large ones. Planes are
// transposed into that order and back through scratch space. Highway includes this file once for
// each target.

#include "kernels/cpu/simd/winograd.h"

#include "kernels/cpu/simd/targets.h"

#define HWY_DISABLED_TARGETS (~PIPEFIT_SIMD_TARGETS)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaps = 9;

// Vector i of `vectors` becomes element i of the first `lanes` rows. It writes whole squares.
void to_lanes(float* vectors, Rows<const float> rows, int64_t lanes, int64_t count) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    Floats square[kLanes];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i) square[i] = at.load(rows[std::min(i, lanes - 1)]);
    transpose_square(square);
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i) Whole{(at.index + i) * kLanes}.store(vectors, square[i]);
  });
}

void from_lanes(Rows<float> rows, const float* vectors, int64_t lanes, int64_t count,
                bool accumulate) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    Floats square[kLanes];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i)
      square[i] = Whole{std::min(at.index + i, count - 1) * kLanes}.load(vectors);
    transpose_square(square);
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i) {
      if (i < lanes) at.store(rows[i], accumulate ? square[i] + at.load(rows[i]) : square[i]);
    }
  });
}

// The transforms along one axis.
struct OfInputs {
  static constexpr int kFrom = 4, kTo = 4;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0] - x[2], y[1] = x[1] + x[2], y[2] = x[2] - x[1], y[3] = x[1] - x[3];
  }
};
struct OfWeights {
  static constexpr int kFrom = 3, kTo = 4;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    const Floats ends = x[0] + x[2];
    y[0] = x[0], y[1] = (ends + x[1]) * all(0.5F), y[2] = (ends - x[1]) * all(0.5F), y[3] = x[2];
  }
};
struct ToOutputs {
  static constexpr int kFrom = 4, kTo = 2;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0] + x[1] + x[2], y[1] = x[1] - x[2] - x[3];
  }
};
struct OfGradients {  // The transpose of ToOutputs.
  static constexpr int kFrom = 2, kTo = 4;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0], y[1] = x[0] + x[1], y[2] = x[0] - x[1], y[3] = hn::Neg(x[1]);
  }
};
struct ToWeights {  // The transpose of OfWeights.
  static constexpr int kFrom = 4, kTo = 3;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    const Floats middle = (x[1] + x[2]) * all(0.5F);
    y[0] = x[0] + middle, y[1] = (x[1] - x[2]) * all(0.5F), y[2] = middle + x[3];
  }
};

// Along both axes, from load(i, j) to store(i, j, value).
template <class Along, class Load, class Store>
HWY_INLINE void transform(Load load, Store store) {
  Floats halfway[Along::kTo][Along::kFrom], line[Along::kFrom], result[Along::kTo];
  HWY_UNROLL(4)
  for (int j = 0; j < Along::kFrom; ++j) {
    HWY_UNROLL(4)
    for (int i = 0; i < Along::kFrom; ++i) line[i] = load(i, j);
    Along::apply(line, result);
    HWY_UNROLL(4)
    for (int i = 0; i < Along::kTo; ++i) halfway[i][j] = result[i];
  }
  HWY_UNROLL(4)
  for (int i = 0; i < Along::kTo; ++i) {
    Along::apply(halfway[i], result);
    HWY_UNROLL(4)
    for (int j = 0; j < Along::kTo; ++j) store(i, j, result[j]);
  }
}

// The rows of a plane that tiles of that size cover.
Range rows_under(const TileRows& t, int size) {
  const int64_t begin = std::clamp<int64_t>(t.top, 0, t.height);
  return {begin, std::clamp(t.top + 2 * (t.down - 1) + size, begin, t.height)};
}

template <class Along>
void from_planes(const Terms terms, const float* planes, const TileRows t, float* scratch) {
  const Range rows = rows_under(t, Along::kFrom), columns = {0, t.width};
  const int64_t pixels = t.height * t.width;
  for (int64_t channel = 0; channel < t.channels; channel += kLanes) {
    to_lanes(scratch, {planes + channel * pixels + rows.begin * t.width, pixels},
             std::min(kLanes, t.channels - channel), rows.size() * t.width);
    float* tile = terms.data + channel;
    for (int64_t top = t.top; top < t.top + 2 * t.down; top += 2) {
      for (int64_t left = t.left; left < t.left + 2 * t.across;
           left += 2, tile += terms.row_stride) {
        const int64_t corner = (top - rows.begin) * t.width + left;
        const auto load = [&](int i, int j) HWY_ATTR {
          if (!rows.contains(top + i) || !columns.contains(left + j)) return all(0);
          return Whole{(corner + i * t.width + j) * kLanes}.load(scratch);
        };
        transform<Along>(load, [&](int i, int j, Floats term) HWY_ATTR {
          Whole{(4 * i + j) * terms.term_stride}.store(tile, term);
        });
      }
    }
  }
}

void to_outputs(float* planes, const Terms terms, const TileRows t, float* scratch) {
  const Range rows = rows_under(t, 2);
  const int64_t pixels = t.height * t.width;
  for (int64_t channel = 0; channel < t.channels; channel += kLanes) {
    const float* tile = terms.data + channel;
    for (int64_t top = 0; top < 2 * t.down; top += 2) {
      for (int64_t left = 0; left < 2 * t.across; left += 2, tile += terms.row_stride) {
        const auto store = [&](int i, int j, Floats value) HWY_ATTR {
          if (left + j < t.width)
            Whole{((top + i) * t.width + left + j) * kLanes}.store(scratch, value);
        };
        transform<ToOutputs>(
            [&](int i, int j)
                HWY_ATTR { return Whole{(4 * i + j) * terms.term_stride}.load(tile); },
            store);
      }
    }
    from_lanes({planes + channel * pixels + rows.begin * t.width, pixels}, scratch,
               std::min(kLanes, t.channels - channel), rows.size() * t.width, false);
  }
}

void from_weights(const Terms terms, const float* weights, const Windows w) {
  float taps[kTaps * kLanes * kLanes];
  // Neighbouring windows are transposed together.
  const int64_t together = w.row_stride == kTaps ? kLanes : 1;
  for (int64_t first = 0; first < w.rows; first += together) {
    const int64_t count = std::min(together, w.rows - first);
    for (int64_t column = 0; column < w.columns; column += kLanes) {
      to_lanes(taps, {weights + first * w.row_stride + column * w.column_stride, w.column_stride},
               std::min(kLanes, w.columns - column), count * kTaps);
      for (int64_t row = 0; row < count; ++row) {
        float* const to = terms.at(0, first + row) + column;
        transform<OfWeights>(
            [&](int i, int j)
                HWY_ATTR { return Whole{(row * kTaps + (3 * i + j)) * kLanes}.load(taps); },
            [&](int i, int j, Floats term)
                HWY_ATTR { Whole{(4 * i + j) * terms.term_stride}.store(to, term); });
      }
    }
  }
}

void to_weights(float* weights, const Terms terms, const Windows w, bool accumulate) {
  float taps[kTaps * kLanes * kLanes];
  for (int64_t column = 0; column < w.columns; column += kLanes) {
    for (int64_t first = 0; first < w.rows; first += kLanes) {
      const int64_t count = std::min(kLanes, w.rows - first);
      for (int64_t row = 0; row < count; ++row) {
        const float* const from = terms.at(0, first + row) + column;
        transform<ToWeights>(
            [&](int i, int j)
                HWY_ATTR { return Whole{(4 * i + j) * terms.term_stride}.load(from); },
            [&](int i, int j, Floats tap)
                HWY_ATTR { Whole{(row * kTaps + (3 * i + j)) * kLanes}.store(taps, tap); });
      }
      from_lanes({weights + first * kTaps + column * w.column_stride, w.column_stride}, taps,
                 std::min(kLanes, w.columns - column), count * kTaps, accumulate);
    }
  }
}

}  // namespace

const WinogradRoutines* target_winograd() {
  static constexpr WinogradRoutines kRoutines = {from_planes<OfInputs>, from_planes<OfGradients>,
                                                 to_outputs, from_weights, to_weights};
  return &kRoutines;
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pipefit::cpu {

HWY_EXPORT(target_winograd);

const WinogradRoutines& winograd_routines() { return *HWY_DYNAMIC_DISPATCH(target_winograd)(); }

}  // namespace pipefit::cpu
#endif
