// Work on rows: reductions, norms and softmax.

#include <cmath>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {

struct LargestOrNan : Largest {
  static HWY_INLINE Floats join(Floats a, Floats b) {
    return hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a);
  }
  static HWY_INLINE float finish(Floats x) {
    return hn::AllFalse(kFloats, hn::IsNaN(x)) ? Largest::finish(x) : std::nanf("");
  }
};

HWY_INLINE Floats itself(Floats x) { return x; }
HWY_INLINE Floats square(Floats x) { return x * x; }

template <class Rule, Floats (*Term)(Floats)>
float fold_along(const float* x, int64_t count) {
  return fold<Rule>(count, [&](auto at) HWY_ATTR { return Term(at.load(x)); });
}

template <class Rule, Floats (*Term)(Floats)>
void fold_down(float* results, Rows<const float> x, int64_t rows, int64_t columns) {
  std::fill_n(results, columns, Rule::kIdentity);
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector({0, columns}, [&](auto at) HWY_ATTR {
      at.store(results, Rule::join(at.load(results), Term(at.load(x[row]))));
    });
  }
}

template <class Rule, Floats (*Term)(Floats) = itself>
inline constexpr Fold kFold = {fold_along<Rule, Term>, fold_down<Rule, Term>};

HWY_INLINE Floats normalised(Floats x, RowStatistics row) {
  return (x - all(row.mean)) * all(row.rstd);
}

// The variance is taken about the mean, so that a large mean does not cancel it.
inline RowStatistics layer_norm(float* y, const float* x, const float* weight, const float* bias,
                                int64_t width, float epsilon) {
  const float mean = fold_along<Adding, itself>(x, width) / width;
  const float squares =
      fold<Adding>(width, [&](auto at) HWY_ATTR { return square(at.load(x) - all(mean)); });
  const RowStatistics row = {mean, 1 / std::sqrt(squares / width + epsilon)};
  for_each_vector({0, width}, [&](auto at) HWY_ATTR {
    at.store(y, hn::MulAdd(normalised(at.load(x), row), at.load(weight), at.load(bias)));
  });
  return row;
}

// Gives the row's rstd.
inline float rms_norm(float* y, const float* x, const float* weight, int64_t width, float epsilon) {
  const float rstd = 1 / std::sqrt(fold_along<Adding, square>(x, width) / width + epsilon);
  for_each_vector({0, width},
                  [&](auto at) HWY_ATTR { at.store(y, at.load(x) * all(rstd) * at.load(weight)); });
  return rstd;
}

template <bool Centred>
void norm_backward(float* dx, const float* dy, const float* x, const float* weight, int64_t width,
                   RowStatistics row) {
  const auto n = [&](auto at) HWY_ATTR { return normalised(at.load(x), row); };
  const auto dn = [&](auto at) HWY_ATTR { return at.load(dy) * at.load(weight); };
  const Floats mean = all(Centred ? fold<Adding>(width, dn) / width : 0);
  const Floats slope =
      all(fold<Adding>(width, [&](auto at) HWY_ATTR { return dn(at) * n(at); }) / width);
  for_each_vector({0, width}, [&](auto at) HWY_ATTR {
    at.store(dx, hn::NegMulAdd(n(at), slope, dn(at) - mean) * all(row.rstd));
  });
}

inline void add_weight_gradient(float* sums, const float* dy, const float* x, int64_t width,
                                RowStatistics row) {
  for_each_vector({0, width}, [&](auto at) HWY_ATTR {
    at.store(sums, hn::MulAdd(at.load(dy), normalised(at.load(x), row), at.load(sums)));
  });
}

inline void softmax(float* y, const float* x, int64_t width, bool safe) {
  const Floats largest = all(fold_along<Largest, itself>(x, width));
  if (safe && hn::GetLane(largest) == -kInfinity &&
      !std::isnan(fold_along<LargestOrNan, itself>(x, width))) {
    std::fill_n(y, width, 0);
    return;
  }
  const float sum = fold<Adding>(width, [&](auto at) HWY_ATTR {
    const Floats term = bounded_exp(at.load(x) - largest);
    at.store(y, term);
    return term;
  });
  const Floats factor = all(1 / sum);
  for_each_vector({0, width}, [&](auto at) HWY_ATTR { at.store(y, at.load(y) * factor); });
}

inline void log_softmax(float* y, const float* x, int64_t width) {
  const Floats largest = all(fold_along<Largest, itself>(x, width));
  const auto shifted = [&](auto at) HWY_ATTR { return at.load(x) - largest; };
  const Floats excess = all(
      std::log(fold<Adding>(width, [&](auto at) HWY_ATTR { return bounded_exp(shifted(at)); })));
  for_each_vector({0, width}, [&](auto at) HWY_ATTR { at.store(y, shifted(at) - excess); });
}

inline void softmax_backward(float* dx, const float* dy, const float* y, int64_t width) {
  const Floats mean =
      all(fold<Adding>(width, [&](auto at) HWY_ATTR { return at.load(dy) * at.load(y); }));
  for_each_vector({0, width},
                  [&](auto at) HWY_ATTR { at.store(dx, at.load(y) * (at.load(dy) - mean)); });
}

inline void log_softmax_backward(float* dx, const float* dy, const float* y, int64_t width) {
  const Floats sum = all(fold_along<Adding, itself>(dy, width));
  for_each_vector({0, width}, [&](auto at) HWY_ATTR {
    at.store(dx, hn::NegMulAdd(bounded_exp(at.load(y)), sum, at.load(dy)));
  });
}

// A NaN that the maximum loses still reaches the sum.
inline ExpSum sum_exp(const float* x, int64_t count) {
  const float largest = fold_along<Largest, itself>(x, count);
  if (std::isinf(largest)) return {fold_along<LargestOrNan, itself>(x, count), 1};
  return {largest, fold<Adding>(count, [&](auto at) HWY_ATTR {
            return bounded_exp(at.load(x) - all(largest));
          })};
}

// y = exp(x - shift) * factor, for a shift that no x exceeds.
inline void scaled_exp(float* y, const float* x, int64_t count, float shift, float factor) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    at.store(y, bounded_exp(at.load(x) - all(shift)) * all(factor));
  });
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
