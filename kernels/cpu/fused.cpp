// A run of the inputs goes through all the steps while it is in the nearest cache.

#include "ir/ops/fused.h"

#include <cstring>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/routines.h"

namespace pipefit::cpu {
namespace {

using Floats = std::array<float, Walk::kLongestRun>;

// Where a run lies as dense floats: in the input, or else in `copy`.
const float* load(const HalfRoutines* half, const void* data, int64_t at, int64_t step,
                  int64_t count, Floats& copy) {
  if (half != nullptr) {
    half->widen(copy.data(), DenseRun(static_cast<const uint16_t*>(data) + at, step, count).data(),
                count);
    return copy.data();
  }
  const float* x = static_cast<const float*>(data) + at;
  if (step == 1) return x;
  if (step == 0) std::fill_n(copy.data(), count, *x);
  for (int64_t i = 0; step != 0 && i < count; ++i) copy[i] = x[i * step];
  return copy.data();
}

class Chain {
 public:
  Chain(const KernelSpec& spec, int threads) : walk_(walk_of(spec, threads)) {
    for (const TensorSpec& input : spec.inputs) inputs_.push_back(routines().half(input.dtype));
    for (const FusedStep& step : fused_steps(spec.attributes)) {
      steps_.push_back(
          {step.op->name == "copy" ? FloatMap() : float_map(step.op->name, step.attributes),
           step.operands.front(), step.operands.back(), routines().half(step.dtype)});
    }
  }

  void operator()(const KernelArgs& args) const {
    walk_.for_each_run([&](const Walk::Offsets& at, int64_t count) { run(args, at, count); });
  }

 private:
  struct Step {
    FloatMap map;  // Empty for a copy.
    int a, b;
    const HalfRoutines* rounding;  // Or null.
  };

  void run(const KernelArgs& args, const Walk::Offsets& at, int64_t count) const {
    alignas(64) std::array<Floats, kMostFusedInputs + 1> copies;
    alignas(64) std::array<uint16_t, Walk::kLongestRun> halves;
    std::array<const float*, kMostFusedInputs + 1> places{};  // The last result, then the inputs.
    for (size_t i = 1; i <= inputs_.size(); ++i)
      places[i] = load(inputs_[i - 1], args.inputs[i - 1], at[i], walk_.step(i), count, copies[i]);
    for (const Step& step : steps_) {
      const bool ends = &step == &steps_.back();
      float* y =
          ends && step.rounding == nullptr ? args.output<float>(0) + at[0] : copies[0].data();
      const float* result = places[step.a + 1];
      if (step.map) {
        step.map(y, result, places[step.b + 1], count);
        result = y;
      }
      if (step.rounding != nullptr) {
        step.rounding->narrow(ends ? args.output<uint16_t>(0) + at[0] : halves.data(), result,
                              count);
        if (!ends) step.rounding->widen(y, halves.data(), count);
      } else if (result != y) {
        std::memmove(y, result, count * sizeof(float));
      }
      places[0] = y;
    }
  }

  Walk walk_;
  std::vector<const HalfRoutines*> inputs_;  // Null for floats.
  std::vector<Step> steps_;
};

Kernel make_fused(const KernelSpec& spec, int threads) { return Chain(spec, threads); }

}  // namespace

std::vector<TunedOp> fused_ops() { return {{"fused", make_fused}}; }

}  // namespace pipefit::cpu
