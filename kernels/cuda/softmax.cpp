#include "kernels/cuda/device/softmax.h"

#include "ir/ops/softmax.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"

namespace pipefit::cuda {
namespace {

template <bool Logarithm>
Kernel make_forward(const Context& context, const KernelSpec& spec) {
  const int64_t width = spec.inputs[0].shape.back(), rows = spec.inputs[0].count() / width;
  const bool safe = is_safe_softmax(spec.attributes);
  return [=, grid = row_grid(context, rows, width, kWholeRows)](const KernelArgs& args) {
    launch(context, softmax_forward, grid,
           {.x = args.input<float>(0),
            .y = args.output<float>(0),
            .rows = rows,
            .width = width,
            .logarithm = Logarithm,
            .safe = safe});
  };
}

template <bool Logarithm>
Kernel make_backward(const Context& context, const KernelSpec& spec) {
  const int64_t width = spec.inputs[0].shape.back(), rows = spec.inputs[0].count() / width;
  return [=, grid = row_grid(context, rows, width, kWholeRows)](const KernelArgs& args) {
    launch(context, softmax_backward, grid,
           {.dy = args.input<float>(0),
            .y = args.input<float>(1),
            .dx = args.output<float>(0),
            .rows = rows,
            .width = width,
            .logarithm = Logarithm});
  };
}

}  // namespace

std::vector<CudaOp> softmax_ops() {
  return {{"softmax", make_forward<false>},
          {"softmax_backward", make_backward<false>},
          {"log_softmax", make_forward<true>},
          {"log_softmax_backward", make_backward<true>}};
}

}  // namespace pipefit::cuda
