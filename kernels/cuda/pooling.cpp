#include "kernels/cuda/device/pooling.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "ir/ops/pooling.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"

namespace pipefit::cuda {
namespace {

// `images` and `pooled` are the shapes before and after the forward op.
Kernel make_pooling(const Context& context, const KernelSpec& spec, void (*kernel)(Pooling),
                    const Extents& images, const Extents& pooled) {
  const Window window = Window::of(spec.attributes);
  const auto axis = [&](size_t i) -> Pooling::Axis {
    const int64_t span = std::max(
        images[2 + i] + window.padding[i] + window.reach(i) + window.dilation[i], window.stride[i]);
    if (span > std::numeric_limits<int>::max()) {
      reject(
          "{} spans {} pixels along one axis, but on a GPU that must be below 2^31. Use smaller "
          "images",
          spec.op, span);
    }
    const auto padding = static_cast<int>(window.padding[i]);
    return {divisor_of(images[2 + i]),
            divisor_of(pooled[2 + i]),
            divisor_of(window.stride[i]),
            static_cast<int>(window.reach(i)),
            padding,
            static_cast<int>(window.dilation[i]),
            counts_padding(spec.attributes) ? padding : 0};
  };
  const Pooling sizes = {.count = spec.outputs[0].count(), .height = axis(0), .width = axis(1)};
  return [=, grid = flat_grid(context, sizes.count)](const KernelArgs& args) {
    Pooling pooling = sizes;
    pooling.values = args.input<float>(0);
    pooling.x = args.input<float>(args.inputs.size() - 1);
    pooling.if_empty = args.inputs.size() == 1 ? -std::numeric_limits<float>::infinity() : 0;
    pooling.result = args.output<float>(0);
    launch(context, kernel, grid, pooling);
  };
}

template <void (*Function)(Pooling)>
Kernel make_forward(const Context& context, const KernelSpec& spec) {
  return make_pooling(context, spec, Function, spec.inputs[0].shape, spec.outputs[0].shape);
}

template <void (*Function)(Pooling)>
Kernel make_backward(const Context& context, const KernelSpec& spec) {
  return make_pooling(context, spec, Function, spec.outputs[0].shape, spec.inputs[0].shape);
}

}  // namespace

std::vector<CudaOp> pooling_ops() {
  return {{"max_pool", make_forward<pick_winners>},
          {"max_pool_pick", make_forward<pick_winners>},
          {"max_pool_backward", make_backward<max_pool_backward>},
          {"avg_pool", make_forward<avg_pool_forward>},
          {"avg_pool_backward", make_backward<avg_pool_backward>}};
}

}  // namespace pipefit::cuda
