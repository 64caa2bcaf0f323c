#include "kernels/cpu/elementwise.h"

#include <cmath>

#include "ir/ops/functions.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/routines.h"

namespace pipefit::cpu {
namespace {

FloatMap power_map(double exponent) {
  if (std::abs(exponent) == 0.5) return routines().map(exponent > 0 ? "sqrt" : "rsqrt");
  const auto multiply = is_small_whole(exponent) ? routines().whole_power : nullptr;
  return [=](float* y, const float* x, const float*, int64_t count) {
    if (multiply != nullptr) return multiply(y, x, count, static_cast<int>(exponent));
    for (int64_t i = 0; i < count; ++i) y[i] = std::pow(x[i], static_cast<float>(exponent));
  };
}

void pow_map(float* y, const float* a, const float* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = std::pow(a[i], b[i]);
}

Kernel make_map(const KernelSpec& spec, int threads) {
  const FloatMap map = float_map(spec.op, spec.attributes);
  if (spec.inputs.size() == 2) return map_runs<float, float, float>(spec, threads, map);
  return map_runs<float, float>(
      spec, threads, [map](float* y, const float* x, int64_t count) { map(y, x, x, count); });
}

}  // namespace

FloatMap float_map(std::string_view op, const Attributes& attributes) {
  const Routines& simd = routines();
  const auto real = [&](std::string_view name) {
    return static_cast<float>(attributes.real(name));
  };
  if (op == "pow") return pow_map;
  if (op == "power") return power_map(attributes.real("exponent"));
  if (op == "scale") {
    return [&simd, factor = real("factor"), shift = real("shift")](float* y, const float* x,
                                                                   const float*, int64_t count) {
      simd.scale(y, x, count, factor, shift);
    };
  }
  if (op.starts_with("leaky_relu")) {
    return [&simd, slope = real("slope"), is_forward = op == "leaky_relu"](
               float* y, const float* x, const float* v, int64_t count) {
      simd.leak(y, x, is_forward ? x : v, count, slope);
    };
  }
  if (!op.starts_with("clamp")) return simd.map(op);
  const Bounds bounds = {real("low"), real("high"), attributes.flag("closed")};
  return [&simd, bounds, is_forward = op == "clamp"](float* y, const float* x, const float* v,
                                                     int64_t count) {
    if (is_forward) return simd.clamp(y, x, count, bounds);
    simd.clamp_backward(y, x, v, count, bounds);
  };
}

std::vector<TunedOp> elementwise_ops() {
  std::vector<TunedOp> ops;
  for (const char* op :
       {"scale", "power", "pow", "leaky_relu", "leaky_relu_backward", "clamp", "clamp_backward"})
    ops.push_back({op, make_map});
  for (const NamedMap& map : routines().maps) ops.push_back({map.op, make_map});
  return ops;
}

}  // namespace pipefit::cpu
