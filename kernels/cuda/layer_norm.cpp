#include "kernels/cuda/device/layer_norm.h"

#include "kernels/cuda/families.h"
#include "kernels/cuda/reduction.h"

namespace pipefit::cuda {
namespace {

// The backward ops have the means, if any, and the rstds as their last inputs.
template <bool Centred>
const float* saved_means(const KernelArgs& args) {
  return Centred ? args.input<float>(args.inputs.size() - 2) : nullptr;
}

const float* saved_rstds(const KernelArgs& args) {
  return args.input<float>(args.inputs.size() - 1);
}

Kernel make_forward(const Context& context, const KernelSpec& spec) {
  const int64_t rows = spec.outputs[1].count(), width = spec.inputs[0].shape.back();
  const float epsilon = spec.attributes.real("epsilon");
  return [=, grid = row_grid(context, rows, width, kWholeRows)](const KernelArgs& args) {
    launch(context, layer_norm_forward, grid,
           {.x = args.input<float>(0),
            .weight = args.input<float>(1),
            .bias = args.input<float>(2),
            .y = args.output<float>(0),
            .mean = args.output<float>(1),
            .rstd = args.output<float>(2),
            .rows = rows,
            .width = width,
            .epsilon = epsilon});
  };
}

Kernel make_rms_forward(const Context& context, const KernelSpec& spec) {
  const int64_t rows = spec.outputs[1].count(), width = spec.inputs[0].shape.back();
  const float epsilon = spec.attributes.real("epsilon");
  return [=, grid = row_grid(context, rows, width, kWholeRows)](const KernelArgs& args) {
    launch(context, rms_norm_forward, grid,
           {.x = args.input<float>(0),
            .weight = args.input<float>(1),
            .y = args.output<float>(0),
            .rstd = args.output<float>(1),
            .rows = rows,
            .width = width,
            .epsilon = epsilon});
  };
}

template <bool Centred>
Kernel make_backward(const Context& context, const KernelSpec& spec) {
  const int64_t rows = spec.inputs[3].count(), width = spec.inputs[0].shape.back();
  return [=, grid = row_grid(context, rows, width, kWholeRows)](const KernelArgs& args) {
    launch(context, layer_norm_backward, grid,
           {.dy = args.input<float>(0),
            .x = args.input<float>(1),
            .weight = args.input<float>(2),
            .mean = saved_means<Centred>(args),
            .rstd = saved_rstds(args),
            .gradient = args.output<float>(0),
            .rows = rows,
            .width = width});
  };
}

template <bool Centred>
Kernel make_weight_backward(const Context& context, const KernelSpec& spec) {
  const int64_t rows = spec.inputs[2].count(), width = spec.outputs[0].count();
  const Grid grid = column_grid(context, {width, rows}, parts_in_workspace(width * sizeof(float)));
  return [=, accumulate = spec.accumulate](const KernelArgs& args) {
    const bool divided = grid.parts() > 1;
    auto* const partials = reinterpret_cast<float*>(args.workspace);
    launch(context, layer_norm_weight_backward, grid,
           {.dy = args.input<float>(0),
            .x = args.input<float>(1),
            .mean = saved_means<Centred>(args),
            .rstd = saved_rstds(args),
            .gradient = divided ? partials : args.output<float>(0),
            .rows = rows,
            .width = width,
            .accumulate = accumulate && !divided});
    if (!divided) return;
    reduce_parts(context, DType::kFloat32,
                 {.kind = Reduction::Kind::kSum,
                  .x = partials,
                  .y = args.outputs[0],
                  .accumulate = accumulate,
                  .results = width,
                  .terms = grid.parts(),
                  .inner = divisor_of(width)});
  };
}

}  // namespace

std::vector<CudaOp> layer_norm_ops() {
  return {{"layer_norm", make_forward},
          {"layer_norm_backward", make_backward<true>},
          {"layer_norm_weight_backward", make_weight_backward<true>},
          {"rms_norm", make_rms_forward},
          {"rms_norm_backward", make_backward<false>},
          {"rms_norm_weight_backward", make_weight_backward<false>}};
}

}  // namespace pipefit::cuda
