#include <functional>
#include <numbers>

#include "ir/ops/gelu_tanh.h"
#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// The output's element i is `function` of the first Arity inputs' elements i, read as T.
template <class T, size_t Arity, class Function>
void map_as(const Operands& o, Function function) {
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    const std::array inputs = {o.input(Index)...};
    const Output y = o.output(0);
    for (int64_t i = 0; i < y.count; ++i) y.put(i, function(inputs[Index].template get<T>(i)...));
  }(std::make_index_sequence<Arity>());
}

template <size_t Arity, class Function>
Loop on_floats(std::string_view op, Function function) {
  return {op, [function](const Operands& o) { map_as<double, Arity>(o, function); }};
}

// The last input's type decides, since that of a condition says nothing.
template <size_t Arity, class Function>
Loop on_any_type(std::string_view op, Function function) {
  return {op, [function](const Operands& o) {
            if (is_float(o.spec.inputs.back().dtype)) return map_as<double, Arity>(o, function);
            map_as<int64_t, Arity>(o, function);
          }};
}

// Integers wrap around.
template <class Operator>
Loop arithmetic(std::string_view op, Operator function) {
  return on_any_type<2>(op, [function]<class T>(T a, T b) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return static_cast<T>(function(static_cast<Wrapping>(a), static_cast<Wrapping>(b)));
  });
}

void scale(const Operands& o) {
  const double factor = o.real("factor"), shift = o.real("shift");
  map_as<double, 1>(o, [&](double x) { return x * factor + shift; });
}

template <class T>
T absolute(T x) {
  if constexpr (std::is_integral_v<T>)
    return x < 0 ? static_cast<T>(-static_cast<uint64_t>(x)) : x;
  else
    return std::abs(x);
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

void power(const Operands& o) {
  const double exponent = o.real("exponent");
  map_as<double, 1>(o, [&](double x) {
    if (std::abs(exponent) != 0.5) return std::pow(x, exponent);
    return exponent > 0 ? std::sqrt(x) : 1 / std::sqrt(x);
  });
}

void leaky_relu(const Operands& o) {
  const double slope = o.real("slope");
  map_as<double, 1>(o, [&](double x) { return x > 0 ? x : x * slope; });
}

void leaky_relu_backward(const Operands& o) {
  const double slope = o.real("slope");
  map_as<double, 2>(o, [&](double dy, double v) { return v > 0 ? dy : dy * slope; });
}

double bound(const Operands& o, std::string_view name) {
  return o.output(0).dtype == DType::kFloat64 ? o.real(name) : static_cast<float>(o.real(name));
}

void clamp(const Operands& o) {
  const double low = bound(o, "low"), high = bound(o, "high");
  map_as<double, 1>(o, [&](double x) { return std::min(std::max(x, low), high); });
}

void clamp_backward(const Operands& o) {
  const double low = bound(o, "low"), high = bound(o, "high");
  const bool closed = o.integer("closed") != 0;
  map_as<double, 2>(o, [&](double dy, double v) {
    return (closed ? low <= v && v <= high : low < v && v < high) ? dy : 0;
  });
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu_gate(double x) { return x * (kGeluLinear + kGeluCubic * x * x); }

double gelu_tanh_backward(double dy, double x) {
  const double u = gelu_gate(x), du = kGeluLinear + 3 * kGeluCubic * x * x;
  return dy * sigmoid(u) * (1 + x * sigmoid(-u) * du);
}

double normal_distribution(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

double normal_density(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

}  // namespace

std::vector<Loop> elementwise_loops() {
  return {
      on_any_type<1>("copy", [](auto x) { return x; }),
      on_any_type<1>("cast", [](auto x) { return x; }),
      on_any_type<2>("less", [](auto a, auto b) -> int64_t { return a < b; }),
      on_any_type<2>("equal", [](auto a, auto b) -> int64_t { return a == b; }),
      on_any_type<3>("where",
                     [](auto condition, auto a, auto b) { return condition != 0 ? a : b; }),
      arithmetic("add", std::plus<>()),
      arithmetic("sub", std::minus<>()),
      arithmetic("mul", std::multiplies<>()),
      on_floats<2>("div", std::divides<>()),
      {"scale", scale},
      on_floats<1>("exp", [](double x) { return std::exp(x); }),
      on_floats<1>("log", [](double x) { return std::log(x); }),
      on_floats<1>("sqrt", [](double x) { return std::sqrt(x); }),
      on_floats<1>("tanh", [](double x) { return std::tanh(x); }),
      on_floats<1>("erf", [](double x) { return std::erf(x); }),
      on_floats<1>("sin", [](double x) { return std::sin(x); }),
      on_floats<1>("atan", [](double x) { return std::atan(x); }),
      on_floats<1>("cos", [](double x) { return std::cos(x); }),
      on_floats<1>("rsqrt", [](double x) { return 1 / std::sqrt(x); }),
      on_floats<1>("log1p", [](double x) { return std::log1p(x); }),
      on_floats<1>("expm1", [](double x) { return std::expm1(x); }),
      on_floats<1>("floor", [](double x) { return std::floor(x); }),
      on_floats<1>("round", [](double x) { return std::nearbyint(x); }),
      on_floats<1>("sign", [](double x) -> double { return x > 0   ? 1
                                                           : x < 0 ? -1
                                                                   : 0; }),
      {"power", power},
      on_floats<2>("pow", [](double a, double b) { return std::pow(a, b); }),
      on_any_type<1>("abs", [](auto x) { return absolute(x); }),
      on_any_type<2>("minimum", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; }),
      on_any_type<2>("maximum", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; }),
      {"floor_div", [](const Operands& o) { map_as<int64_t, 2>(o, floor_quotient); }},
      on_floats<1>("sigmoid", sigmoid),
      on_floats<2>("sigmoid_backward", [](double dy, double y) { return dy * y * (1 - y); }),
      on_floats<2>("tanh_backward", [](double dy, double y) { return dy * (1 - y * y); }),
      on_floats<1>("silu", [](double x) { return x * sigmoid(x); }),
      on_floats<2>("silu_backward",
                   [](double dy, double x) { return dy * sigmoid(x) * (1 + x * sigmoid(-x)); }),
      on_floats<1>("gelu_tanh", [](double x) { return x * sigmoid(gelu_gate(x)); }),
      on_floats<2>("gelu_tanh_backward", gelu_tanh_backward),
      on_floats<1>("softplus", softplus),
      on_floats<2>("softplus_backward", [](double dy, double y) { return -dy * std::expm1(-y); }),
      {"leaky_relu", leaky_relu},
      {"leaky_relu_backward", leaky_relu_backward},
      {"clamp", clamp},
      {"clamp_backward", clamp_backward},
      on_floats<1>("relu", [](double x) { return x < 0 ? 0 : x; }),
      on_floats<2>("relu_backward", [](double dy, double y) { return y > 0 ? dy : 0; }),
      on_floats<1>("gelu", [](double x) { return x * normal_distribution(x); }),
      on_floats<2>("gelu_backward",
                   [](double dy, double x) {
                     return dy * (normal_distribution(x) + x * normal_density(x));
                   }),
  };
}

}  // namespace pipefit::reference
