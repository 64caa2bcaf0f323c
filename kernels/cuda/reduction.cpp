#include "kernels/cuda/reduction.h"

#include "kernels/cuda/families.h"

namespace pipefit::cuda {
namespace {

using Kind = Reduction::Kind;

bool is_along_rows(const Reduction& reduction) { return reduction.inner.value == 1; }

Grid grid_for(const Context& context, const Reduction& r, GridLimits limits) {
  return is_along_rows(r) ? row_grid(context, r.results, r.terms, limits)
                          : column_grid(context, {r.results, r.terms, r.inner.value}, limits);
}

auto kernel_for(DType dtype, const Reduction& reduction) {
  if (dtype == DType::kInt64)
    return is_along_rows(reduction) ? reduce_rows_int64 : reduce_columns_int64;
  const bool single = dtype == DType::kFloat32;
  if (is_along_rows(reduction)) return single ? reduce_rows_float32 : reduce_rows_float64;
  return single ? reduce_columns_float32 : reduce_columns_float64;
}

// Over the axes [begin, end).
Kernel make_reduction(const Context& context, const KernelSpec& spec, Kind kind, size_t begin,
                      size_t end) {
  const std::span shape(spec.inputs[0].shape);
  const DType dtype = spec.inputs[0].dtype;
  const Reduction whole = {.kind = kind,
                           .accumulate = spec.accumulate,
                           .results = spec.outputs[0].count(),
                           .terms = element_count(shape.subspan(begin, end - begin)),
                           .inner = divisor_of(element_count(shape.subspan(end)))};
  const Grid grid = grid_for(context, whole, parts_in_workspace(whole.results * size_of(dtype)));
  return [=](const KernelArgs& args) {
    const bool divided = grid.parts() > 1;
    Reduction first = whole;
    first.x = args.inputs[0];
    first.y = divided ? args.workspace : args.outputs[0];
    first.accumulate = whole.accumulate && !divided;
    launch(context, kernel_for(dtype, first), grid, first);
    if (!divided) return;
    reduce_parts(context, dtype,
                 {.kind = kind == Kind::kMax ? kind : Kind::kSum,
                  .x = args.workspace,
                  .y = args.outputs[0],
                  .accumulate = whole.accumulate,
                  .results = whole.results,
                  .terms = grid.parts(),
                  .inner = divisor_of(is_along_rows(whole) ? 1 : whole.results)});
  };
}

template <Kind Which>
Kernel make_over_axes(const Context& context, const KernelSpec& spec) {
  return make_reduction(context, spec, Which, spec.attributes.integer("begin"),
                        spec.attributes.integer("end"));
}

Kernel make_sum_squares(const Context& context, const KernelSpec& spec) {
  return make_reduction(context, spec, Kind::kSumOfSquares, 0, spec.inputs[0].shape.size());
}

}  // namespace

void reduce_parts(const Context& context, DType dtype, const Reduction& reduction) {
  launch(context, kernel_for(dtype, reduction), grid_for(context, reduction, kOnePart), reduction);
}

std::vector<CudaOp> reduction_ops() {
  return {{"sum", make_over_axes<Kind::kSum>},
          {"max", make_over_axes<Kind::kMax>},
          {"sum_squares", make_sum_squares}};
}

}  // namespace pipefit::cuda
