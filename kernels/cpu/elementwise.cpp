// Element-wise functions of floats.

#include <cmath>

#include "ir/ops/functions.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/routines.h"

namespace pipefit::cpu {
namespace {

// For a function as a Map. An op with one input passes it twice.
template <class Function>
Kernel map_floats(const KernelSpec& spec, int threads, Function function) {
  if (spec.inputs.size() == 2) return map_runs<float, float, float>(spec, threads, function);
  return map_runs<float, float>(spec, threads, [function](float* y, const float* x, int64_t count) {
    function(y, x, x, count);
  });
}

Kernel make_map(const KernelSpec& spec, int threads) {
  return map_floats(spec, threads, routines().map(spec.op));
}

Kernel make_scale(const KernelSpec& spec, int threads) {
  const float factor = spec.attributes.real("factor"), shift = spec.attributes.real("shift");
  return map_runs<float, float>(
      spec, threads, [=, scale = routines().scale](float* y, const float* x, int64_t count) {
        scale(y, x, count, factor, shift);
      });
}

Kernel make_power(const KernelSpec& spec, int threads) {
  const double exponent = spec.attributes.real("exponent");
  if (std::abs(exponent) == 0.5)
    return map_floats(spec, threads, routines().map(exponent > 0 ? "sqrt" : "rsqrt"));
  const auto multiply = is_small_whole(exponent) ? routines().whole_power : nullptr;
  return map_runs<float, float>(spec, threads, [=](float* y, const float* x, int64_t count) {
    if (multiply != nullptr) return multiply(y, x, count, static_cast<int>(exponent));
    for (int64_t i = 0; i < count; ++i) y[i] = std::pow(x[i], static_cast<float>(exponent));
  });
}

Kernel make_pow(const KernelSpec& spec, int threads) {
  return map_elements<float, float, float>(spec, threads,
                                           [](float a, float b) { return std::pow(a, b); });
}

// Forward and backward.
Kernel make_leaky_relu(const KernelSpec& spec, int threads) {
  const float slope = spec.attributes.real("slope");
  return map_floats(
      spec, threads,
      [slope, leak = routines().leak](float* y, const float* x, const float* sign, int64_t count) {
        leak(y, x, sign, count, slope);
      });
}

Bounds bounds_of(const Attributes& a) {
  return {static_cast<float>(a.real("low")), static_cast<float>(a.real("high")), a.flag("closed")};
}

Kernel make_clamp(const KernelSpec& spec, int threads) {
  return map_runs<float, float>(
      spec, threads,
      [bounds = bounds_of(spec.attributes), &simd = routines()](
          float* y, const float* x, int64_t count) { simd.clamp(y, x, count, bounds); });
}

Kernel make_clamp_backward(const KernelSpec& spec, int threads) {
  return map_runs<float, float, float>(
      spec, threads,
      [bounds = bounds_of(spec.attributes), &simd = routines()](float* dx, const float* dy,
                                                                const float* v, int64_t count) {
        simd.clamp_backward(dx, dy, v, count, bounds);
      });
}

}  // namespace

std::vector<TunedOp> elementwise_ops() {
  std::vector<TunedOp> ops = {{"scale", make_scale},
                              {"power", make_power},
                              {"pow", make_pow},
                              {"leaky_relu", make_leaky_relu},
                              {"leaky_relu_backward", make_leaky_relu},
                              {"clamp", make_clamp},
                              {"clamp_backward", make_clamp_backward}};
  for (const NamedMap& map : routines().maps) ops.push_back({map.op, make_map});
  return ops;
}

}  // namespace pipefit::cpu
