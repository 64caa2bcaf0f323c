// Element-wise arithmetic and activations.

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "ir/half.h"
#include "ir/ops/gelu_tanh.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pipefit::cpu::HWY_NAMESPACE {

inline constexpr float kSqrt2 = std::numbers::sqrt2_v<float>;
inline constexpr float kInverseSqrtPi = std::numbers::inv_sqrtpi_v<float>;

// The standard normal distribution at x.
struct Normal {
  Floats bell;   // exp(-x^2 / 2)
  Floats tail;   // Phi(-|x|)
  Floats below;  // Phi(x)
};

// tail / bell is a minimax fit in t = 1 / (1 + 0.3 |x|), with a relative error of 1.3e-7.
HWY_INLINE Normal normal_at(Floats x) {
  const Floats bell = bounded_exp(x * x * all(-0.5F));
  const Floats t = all(1) / hn::MulAdd(hn::Abs(x), all(0.3F), all(1));
  const Floats tail = bell * t *
                      polynomial(t, 0.0359319671F, -0.158276855F, 0.208207892F, -0.0553948675F,
                                 0.129469659F, 0.0996373774F, 0.120798374F, 0.119626389F);
  return {bell, tail, hn::IfThenElse(x < all(0), tail, all(1) - tail)};
}

HWY_INLINE Floats gelu(Floats x) { return x * normal_at(x).below; }

HWY_INLINE Floats gelu_backward(Floats dy, Floats x) {
  const Normal normal = normal_at(x);
  return dy * hn::MulAdd(x * all(kInverseSqrtPi / kSqrt2), normal.bell, normal.below);
}

// Near 0, where 1 - 2 * tail would cancel, Taylor's series takes over.
HWY_INLINE Floats erf(Floats x) {
  const Floats series =
      polynomial(x * x, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F);
  const Floats far = hn::NegMulAdd(all(2), normal_at(x * all(kSqrt2)).tail, all(1));
  return hn::IfThenElse(hn::Abs(x) < all(0.5F), x * all(2 * kInverseSqrtPi) * series,
                        hn::CopySign(far, x));
}

HWY_INLINE Floats exp(Floats x) {
  return hn::IfThenElse(x > all(89), all(kInfinity), bounded_exp(x));
}

// Highway's is for positive finite numbers. The root has the right value for the rest, but for 0.
HWY_INLINE Floats log(Floats x) {
  const Floats special = hn::IfThenElse(x == all(0), all(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > all(0), x < all(kInfinity)), hn::Log(kFloats, x), special);
}

HWY_INLINE Floats tanh(Floats x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kFloats, x)); }
HWY_INLINE Floats atan(Floats x) { return hn::Atan(kFloats, x); }
HWY_INLINE Floats sqrt(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats relu(Floats x) { return hn::IfThenZeroElse(x < all(0), x); }
HWY_INLINE Floats relu_backward(Floats dy, Floats y) { return hn::IfThenElseZero(y > all(0), dy); }
HWY_INLINE Floats add(Floats a, Floats b) { return a + b; }
HWY_INLINE Floats sub(Floats a, Floats b) { return a - b; }
HWY_INLINE Floats mul(Floats a, Floats b) { return a * b; }
HWY_INLINE Floats div(Floats a, Floats b) { return a / b; }

HWY_INLINE Floats rsqrt(Floats x) { return all(1) / hn::Sqrt(x); }
HWY_INLINE Floats floor(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats round(Floats x) { return hn::Round(x); }
HWY_INLINE Floats abs(Floats x) { return hn::Abs(x); }

HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElseZero(hn::Abs(x) > all(0), hn::CopySign(all(1), x));
}

HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
}

HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
}

// The quotient undoes the rounding of 1 + x (Kahan's trick).
HWY_INLINE Floats log1p(Floats x) {
  const Floats u = x + all(1);
  return hn::IfThenElse(hn::Or(u == all(1), u == all(kInfinity)), x, log(u) * (x / (u - all(1))));
}

HWY_INLINE Floats expm1(Floats x) {
  return hn::IfThenElse(hn::Abs(x) < all(1), hn::Expm1(kFloats, x), exp(x) - all(1));
}

// Highway's hold up to 39,000, and the C library takes the lanes beyond.
template <bool Sine>
HWY_INLINE Floats wave(Floats x) {
  constexpr float kReach = 39000;
  const Floats y = Sine ? hn::Sin(kFloats, x) : hn::Cos(kFloats, x);
  if (hn::AllTrue(kFloats, hn::Abs(x) < all(kReach))) return y;
  float angles[kLanes], results[kLanes];
  hn::StoreU(x, kFloats, angles);
  hn::StoreU(y, kFloats, results);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (std::abs(angles[i]) < kReach) continue;
    results[i] = Sine ? std::sin(angles[i]) : std::cos(angles[i]);
  }
  return hn::LoadU(kFloats, results);
}

HWY_INLINE Floats sigmoid(Floats x) { return all(1) / (all(1) + exp(hn::Neg(x))); }
HWY_INLINE Floats sigmoid_backward(Floats dy, Floats y) { return dy * (y * (all(1) - y)); }
HWY_INLINE Floats tanh_backward(Floats dy, Floats y) { return dy * hn::NegMulAdd(y, y, all(1)); }

// The slope of x * s(u), given du/dx.
HWY_INLINE Floats gated_slope(Floats x, Floats u, Floats du) {
  const Floats gate = sigmoid(u);
  return hn::MulAdd(x * gate * (all(1) - gate), du, gate);
}

HWY_INLINE Floats silu(Floats x) { return x * sigmoid(x); }
HWY_INLINE Floats silu_backward(Floats dy, Floats x) { return dy * gated_slope(x, x, all(1)); }

HWY_INLINE Floats gelu_gate(Floats x) { return x * polynomial(x * x, kGeluCubic, kGeluLinear); }
HWY_INLINE Floats gelu_tanh(Floats x) { return x * sigmoid(gelu_gate(x)); }

HWY_INLINE Floats gelu_tanh_backward(Floats dy, Floats x) {
  return dy * gated_slope(x, gelu_gate(x), polynomial(x * x, 3 * kGeluCubic, kGeluLinear));
}

HWY_INLINE Floats softplus(Floats x) { return relu(x) + log1p(bounded_exp(hn::Neg(hn::Abs(x)))); }
HWY_INLINE Floats softplus_backward(Floats dy, Floats y) { return hn::Neg(dy * expm1(hn::Neg(y))); }

template <Floats (*Function)(Floats)>
void unary(float* y, const float* x, const float* /*unused*/, int64_t count) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR { at.store(y, Function(at.load(x))); });
}

template <Floats (*Function)(Floats, Floats)>
void binary(float* y, const float* a, const float* b, int64_t count) {
  for_each_vector({0, count},
                  [&](auto at) HWY_ATTR { at.store(y, Function(at.load(a), at.load(b))); });
}

inline constexpr NamedMap kMaps[] = {
    {"add", binary<add>},
    {"sub", binary<sub>},
    {"mul", binary<mul>},
    {"div", binary<div>},
    {"exp", unary<exp>},
    {"log", unary<log>},
    {"sqrt", unary<sqrt>},
    {"tanh", unary<tanh>},
    {"erf", unary<erf>},
    {"sin", unary<wave<true>>},
    {"cos", unary<wave<false>>},
    {"atan", unary<atan>},
    {"rsqrt", unary<rsqrt>},
    {"log1p", unary<log1p>},
    {"expm1", unary<expm1>},
    {"floor", unary<floor>},
    {"round", unary<round>},
    {"sign", unary<sign>},
    {"abs", unary<abs>},
    {"minimum", binary<minimum>},
    {"maximum", binary<maximum>},
    {"sigmoid", unary<sigmoid>},
    {"sigmoid_backward", binary<sigmoid_backward>},
    {"tanh_backward", binary<tanh_backward>},
    {"silu", unary<silu>},
    {"silu_backward", binary<silu_backward>},
    {"gelu_tanh", unary<gelu_tanh>},
    {"gelu_tanh_backward", binary<gelu_tanh_backward>},
    {"softplus", unary<softplus>},
    {"softplus_backward", binary<softplus_backward>},
    {"relu", unary<relu>},
    {"relu_backward", binary<relu_backward>},
    {"gelu", unary<gelu>},
    {"gelu_backward", binary<gelu_backward>},
};

inline void scale(float* y, const float* x, int64_t count, float factor, float shift) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    at.store(y, hn::MulAdd(at.load(x), all(factor), all(shift)));
  });
}

inline void whole_power(float* y, const float* x, int64_t count, int exponent) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    const Floats base = exponent < 0 ? all(1) / at.load(x) : at.load(x);
    Floats product = all(1);
    for (int left = std::abs(exponent); left > 0; --left) product = product * base;
    at.store(y, product);
  });
}

// x where `sign` is positive, and else x * slope.
inline void leak(float* y, const float* x, const float* sign, int64_t count, float slope) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    at.store(y, at.load(x) * hn::IfThenElse(at.load(sign) > all(0), all(1), all(slope)));
  });
}

inline void clamp(float* y, const float* x, int64_t count, Bounds bounds) {
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    at.store(y, minimum(maximum(at.load(x), all(bounds.low)), all(bounds.high)));
  });
}

inline void clamp_backward(float* dx, const float* dy, const float* v, int64_t count,
                           Bounds bounds) {
  const Floats low = all(bounds.low), high = all(bounds.high);
  for_each_vector({0, count}, [&](auto at) HWY_ATTR {
    const Floats value = at.load(v);
    const auto inside =
        bounds.closed ? hn::And(low <= value, value <= high) : hn::And(low < value, value < high);
    at.store(dx, hn::IfThenElseZero(inside, at.load(dy)));
  });
}

// The compiler vectorises it.
template <auto Convert, class To, class From>
void convert_each(To* HWY_RESTRICT y, const From* HWY_RESTRICT x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = Convert(x[i]);
}

inline void dropout(float* y, const float* x, int64_t count, const Mask& mask) {
  for_each_vector({0, count}, [=](auto at) HWY_ATTR {
    const Floats factors = dropout_factors(mask, hn::Iota(kWords, 0) + all_words(at.index));
    at.store(y, hn::IfThenZeroElse(factors == all(0), at.load(x) * factors));
  });
}

}  // namespace pipefit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
