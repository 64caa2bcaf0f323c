#include "kernels/cuda/device/resize.h"

#include "ir/ops/resize.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"

namespace pipefit::cuda {
namespace {

Kernel make_resizing(const Context& context, const KernelSpec& spec, void (*kernel)(Resizing),
                     const Extents& x) {
  const auto [down, across] = resize_axes<float>(spec.attributes, x);
  const TensorSpec& result = spec.outputs[0];
  const Resizing sizes = {.count = result.count(),
                          .height = divisor_of(result.shape[2]),
                          .width = divisor_of(result.shape[3]),
                          .down = down,
                          .across = across};
  return [=, grid = flat_grid(context, sizes.count)](const KernelArgs& args) {
    Resizing resizing = sizes;
    resizing.values = args.input<float>(0);
    resizing.result = args.output<float>(0);
    launch(context, kernel, grid, resizing);
  };
}

Kernel make_forward(const Context& context, const KernelSpec& spec) {
  return make_resizing(context, spec, resize_forward, spec.inputs[0].shape);
}

Kernel make_backward(const Context& context, const KernelSpec& spec) {
  return make_resizing(context, spec, resize_backward, spec.outputs[0].shape);
}

}  // namespace

std::vector<CudaOp> resize_ops() {
  return {{"resize", make_forward}, {"resize_backward", make_backward}};
}

}  // namespace pipefit::cuda
