#pragma once

// What the kernels of map.h compute from their packs.

#include "ir/ops/gelu_tanh.h"
#include "kernels/cuda/device/map.h"
#include "kernels/cuda/device/packs.cuh"

namespace pipefit::cuda {

template <class T>
__device__ T absolute(T x) {
  return fabs(x);
}
__device__ inline int64_t absolute(int64_t x) { return x < 0 ? 0 - wrapping(x) : wrapping(x); }

__device__ inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return wrapping(a) * wrapping(b);
  return a / b - (a % b != 0 && (a ^ b) < 0 ? 1 : 0);
}

template <class T>
__device__ T whole_power(T x, int exponent) {
  const T base = exponent < 0 ? 1 / x : x;
  T product = 1;
#pragma unroll 1
  for (int left = exponent < 0 ? -exponent : exponent; left > 0; --left) product *= base;
  return product;
}

template <class T>
__device__ T normal_distribution(T x) {
  return erfc(x * T(-0.70710678118654752440)) / 2;
}

template <class T>
__device__ T normal_density(T x) {
  return exp(-x * x / 2) * T(0.39894228040143267794);
}

template <class T>
__device__ T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

// The slope of x * s(u), given du/dx.
template <class T>
__device__ T gated_slope(T x, T u, T du) {
  const T gate = sigmoid(u);
  return gate + x * gate * (1 - gate) * du;
}

template <class T>
__device__ T gelu_gate(T x) {
  return x * (T(kGeluLinear) + T(kGeluCubic) * x * x);
}

template <class T>
__device__ T gelu_tanh_slope(T x) {
  return gated_slope(x, gelu_gate(x), T(kGeluLinear) + T(3 * kGeluCubic) * x * x);
}

template <class T>
__device__ bool is_inside(const MapStep& step, T v) {
  const auto low = static_cast<T>(step.low), high = static_cast<T>(step.high);
  return step.closed ? low <= v && v <= high : low < v && v < high;
}

// The functions that only floats have.
template <class T, int N>
__device__ Pack<T, N> compute_own(const MapStep& step, int64_t, Pack<T, N> a, Pack<T, N> b) {
  using F = MapFunction;
  const auto factor = static_cast<T>(step.factor), shift = static_cast<T>(step.shift);
  switch (step.function) {
    case F::kScale:
      return each([=](T x) { return x * factor + shift; }, a);
    case F::kDiv:
      return each([](T x, T y) { return x / y; }, a, b);
    case F::kExp:
      return each([](T x) { return exp(x); }, a);
    case F::kLog:
      return each([](T x) { return log(x); }, a);
    case F::kSqrt:
      return each([](T x) { return sqrt(x); }, a);
    case F::kTanh:
      return each([](T x) { return tanh(x); }, a);
    case F::kErf:
      return each([](T x) { return erf(x); }, a);
    case F::kRelu:
      return each([](T x) { return x < 0 ? 0 : x; }, a);
    case F::kReluBackward:
      return each([](T dy, T y) { return y > 0 ? dy : 0; }, a, b);
    case F::kGelu:
      return each([](T x) { return x * normal_distribution(x); }, a);
    case F::kGeluBackward:
      return each([](T dy, T x) { return dy * (normal_distribution(x) + x * normal_density(x)); },
                  a, b);
    case F::kAtan:
      return each([](T x) { return atan(x); }, a);
    case F::kRsqrt:
      return each([](T x) { return 1 / sqrt(x); }, a);
    case F::kLog1p:
      return each([](T x) { return log1p(x); }, a);
    case F::kExpm1:
      return each([](T x) { return expm1(x); }, a);
    case F::kFloor:
      return each([](T x) { return floor(x); }, a);
    case F::kRound:
      return each([](T x) { return rint(x); }, a);
    case F::kSign:
      return each([](T x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }, a);
    case F::kWholePower:
      return each([&](T x) { return whole_power(x, static_cast<int>(step.exponent)); }, a);
    case F::kSigmoid:
      return each([](T x) { return sigmoid(x); }, a);
    case F::kSigmoidBackward:
      return each([](T dy, T y) { return dy * (y * (1 - y)); }, a, b);
    case F::kTanhBackward:
      return each([](T dy, T y) { return dy * (1 - y * y); }, a, b);
    case F::kSilu:
      return each([](T x) { return x * sigmoid(x); }, a);
    case F::kSiluBackward:
      return each([](T dy, T x) { return dy * gated_slope(x, x, T(1)); }, a, b);
    case F::kGeluTanh:
      return each([](T x) { return x * sigmoid(gelu_gate(x)); }, a);
    case F::kGeluTanhBackward:
      return each([](T dy, T x) { return dy * gelu_tanh_slope(x); }, a, b);
    case F::kSoftplus:
      return each([](T x) { return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }, a);
    case F::kSoftplusBackward:
      return each([](T dy, T y) { return -dy * expm1(-y); }, a, b);
    case F::kLeakyRelu:
      return each([=](T x) { return x > 0 ? x : x * factor; }, a);
    case F::kLeakyReluBackward:
      return each([=](T dy, T v) { return v > 0 ? dy : dy * factor; }, a, b);
    case F::kClamp:
      return each([&](T x) { return Min()(Max()(x, T(step.low)), T(step.high)); }, a);
    case F::kClampBackward:
      return each([&](T dy, T v) { return is_inside(step, v) ? dy : 0; }, a, b);
    default:  // kFill
      return each([=](T) { return shift; }, a);
  }
}

// Those that only integers have.
__device__ inline Pack<int64_t, 1> compute_own(const MapStep& step, int64_t column,
                                               Pack<int64_t, 1> a, Pack<int64_t, 1> b) {
  return {
      {step.function == MapFunction::kIota ? column : floor_quotient(a.values[0], b.values[0])}};
}

template <class T, int N>
__device__ Pack<T, N> compute(const MapStep& step, int64_t column, Pack<T, N> a, Pack<T, N> b,
                              Pack<T, N> c) {
  using F = MapFunction;
  switch (step.function) {
    case F::kCopy:
      return a;
    case F::kAdd:
      return each([](T x, T y) { return wrapping(x) + wrapping(y); }, a, b);
    case F::kSub:
      return each([](T x, T y) { return wrapping(x) - wrapping(y); }, a, b);
    case F::kMul:
      return each([](T x, T y) { return wrapping(x) * wrapping(y); }, a, b);
    case F::kLess:
      return each([](T x, T y) { return x < y; }, a, b);
    case F::kEqual:
      return each([](T x, T y) { return x == y; }, a, b);
    case F::kWhere:
      return each([](T condition, T x, T y) { return condition != 0 ? x : y; }, a, b, c);
    case F::kAbs:
      return each([](T x) { return absolute(x); }, a);
    case F::kMinimum:
      return each(Min(), a, b);
    case F::kMaximum:
      return each(Max(), a, b);
    default:
      return compute_own(step, column, a, b);
  }
}

template <class T>
__device__ Pack<T, 1> compute_costly(const MapStep& step, Pack<T, 1> a, Pack<T, 1> b) {
  const T x = a.values[0];
  if (step.function == MapFunction::kSin) return {{sin(x)}};
  if (step.function == MapFunction::kCos) return {{cos(x)}};
  return {
      {pow(x, step.function == MapFunction::kPow ? b.values[0] : static_cast<T>(step.exponent))}};
}

}  // namespace pipefit::cuda
