#include <algorithm>
#include <utility>

#include "kernels/cuda/device/indexing.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/reduction.h"

namespace pipefit::cuda {
namespace {

// Where lines are neighbours in memory and enough to keep a card busy, a thread for each coalesces.
Grid line_grid(const Context& context, int64_t lines, int64_t length, int64_t inner,
               GridLimits limits) {
  constexpr int64_t kEnoughLines = 8192;
  if (inner > 1 && lines >= kEnoughLines) limits.team = 1;
  return row_grid(context, lines, length, limits);
}

// `items` has the shape that the axes number, and the strides of the output.
Indexing describe(const KernelSpec& spec, const TensorSpec& items, int64_t size) {
  const int64_t axis = spec.attributes.integer("axis");
  Indexing p = {.storage = storage_of(items.dtype),
                .count = items.count(),
                .size = size,
                .length = spec.inputs[1].shape[axis]};
  std::vector<TensorSpec> inputs = spec.inputs;
  p.along[Indexing::kValues] = std::exchange(inputs[0].strides[axis], 0);
  p.along[Indexing::kIndex] = inputs[1].strides[axis];
  p.along[Map::kOutput] = items.strides[axis];
  for (const StridedAxis& merged : merged_axes(inputs, items)) {
    Map::Axis& target = p.axes[p.rank++];
    target.size = divisor_of(merged.size);
    std::ranges::copy(merged.strides, target.strides);
  }
  return p;
}

Indexing bound(Indexing p, const KernelArgs& args, void* output) {
  p.values = args.inputs[0];
  p.index = args.input<int64_t>(1);
  p.output = output;
  return p;
}

Kernel make_gather(const Context& context, const KernelSpec& spec) {
  const Indexing p =
      describe(spec, spec.outputs[0], spec.inputs[0].shape[spec.attributes.integer("axis")]);
  return [=, grid = flat_grid(context, p.count)](const KernelArgs& args) {
    launch(context, gather_elements, grid, bound(p, args, args.outputs[0]));
  };
}

// A few long lines are divided into parts, whose sums meet in the workspace.
Kernel make_scatter_add(const Context& context, const KernelSpec& spec) {
  const DType dtype = spec.outputs[0].dtype;
  const int64_t results = spec.outputs[0].count();
  const Bytes bytes = results * size_of(dtype);
  TensorSpec lines = {dtype, spec.outputs[0].shape, dense_strides(spec.outputs[0].shape)};
  const int64_t size = std::exchange(lines.shape[spec.attributes.integer("axis")], 1);
  Indexing p = describe(spec, lines, size);
  p.part_stride = results;
  const Grid grid =
      line_grid(context, p.count, p.length, p.along[Map::kOutput], parts_in_workspace(bytes));
  return [=](const KernelArgs& args) {
    const bool divided = grid.parts() > 1;
    void* const sums = divided ? args.workspace : args.outputs[0];
    check(cudaMemsetAsync(sums, 0, bytes * grid.parts(), context.stream), "cudaMemsetAsync");
    launch(context, scatter_lines, grid, bound(p, args, sums));
    if (!divided) return;
    reduce_parts(context, dtype,
                 {.kind = Reduction::Kind::kSum,
                  .x = sums,
                  .y = args.outputs[0],
                  .results = results,
                  .terms = grid.parts(),
                  .inner = divisor_of(results)});
  };
}

// Along the axes [begin, end).
Kernel make_lines(const Context& context, const KernelSpec& spec, void (*kernel)(Lines),
                  size_t begin, size_t end) {
  const std::span shape(spec.inputs[0].shape);
  const int64_t inner = element_count(shape.subspan(end));
  const Lines lines = {.storage = storage_of(spec.inputs[0].dtype),
                       .count = element_count(shape.first(begin)) * inner,
                       .length = element_count(shape.subspan(begin, end - begin)),
                       .inner = divisor_of(inner),
                       .reverse = kernel == cumsum_lines && spec.attributes.flag("reverse")};
  const Grid grid = line_grid(context, lines.count, lines.length, inner, kOnePart);
  return [=](const KernelArgs& args) {
    Lines p = lines;
    p.x = args.inputs[0];
    p.y = args.outputs[0];
    launch(context, kernel, grid, p);
  };
}

Kernel make_cumsum(const Context& context, const KernelSpec& spec) {
  const int64_t axis = spec.attributes.integer("axis");
  return make_lines(context, spec, cumsum_lines, axis, axis + 1);
}

Kernel make_argmax(const Context& context, const KernelSpec& spec) {
  return make_lines(context, spec, argmax_lines, spec.attributes.integer("begin"),
                    spec.attributes.integer("end"));
}

Kernel make_top_k(const Context& context, const KernelSpec& spec) {
  const int64_t length = spec.inputs[0].shape.back(), k = spec.attributes.integer("k");
  const TopK rows = {.storage = storage_of(spec.inputs[0].dtype),
                     .count = spec.outputs[0].count() / k * std::max(length, k),
                     .width = divisor_of(std::max(length, k)),
                     .length = length,
                     .k = k,
                     .largest = spec.attributes.flag("largest")};
  return [=, grid = flat_grid(context, rows.count)](const KernelArgs& args) {
    TopK p = rows;
    p.x = args.inputs[0];
    p.places = args.output<int64_t>(0);
    launch(context, top_k_by_counting, grid, p);
  };
}

}  // namespace

std::vector<CudaOp> indexing_ops() {
  return {{"gather", make_gather},
          {"scatter_add", make_scatter_add},
          {"cumsum", make_cumsum},
          {"argmax", make_argmax},
          {"top_k", make_top_k}};
}

}  // namespace pipefit::cuda
