#include "ir/ops/fused.h"

#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// Each step runs its op's own loop, into a whole tensor.
void fused(const Operands& o) {
  static const std::vector<Loop> loops = elementwise_loops();
  const FusedSteps steps = fused_steps(o.spec.attributes);
  const TensorSpec& output = o.spec.outputs[0];
  const DType wide = is_half(output.dtype) ? DType::kFloat32 : output.dtype;
  std::vector<double> before, after;
  TensorSpec last = output;
  for (const FusedStep& step : steps) {
    KernelSpec spec{std::string(step.op->name), step.attributes};
    std::vector<const void*> inputs;
    for (const int operand : step.operands) {
      const bool is_last = operand == FusedStep::kLastResult;
      spec.inputs.push_back(is_last ? last : o.spec.inputs[operand]);
      inputs.push_back(is_last ? before.data() : o.args.inputs[operand]);
    }
    const bool ends = &step == &steps.back();
    last.dtype = ends ? output.dtype : is_half(step.dtype) ? step.dtype : wide;
    spec.outputs = {last};
    after.resize(ends ? 0 : output.count());
    const std::array<void*, 1> outputs = {ends ? o.args.outputs[0] : after.data()};
    std::ranges::find(loops, step.op->name, &Loop::op)->run({spec, {inputs, outputs}});
    before.swap(after);
  }
}

}  // namespace

std::vector<Loop> fused_loops() { return {{"fused", fused}}; }

}  // namespace pipefit::reference
