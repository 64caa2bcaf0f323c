#include "kernels/cuda/device/grid_sample.h"

#include <algorithm>
#include <bit>

#include "ir/ops/grid_sample.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"

namespace pipefit::cuda {
namespace {

// Stays 0 for an empty axis, since the kernels also count with it.
Divisor count_of(int64_t size) { return size == 0 ? Divisor{} : divisor_of(size); }

// The grid is the last input of all three ops.
Sampling sizes_of(const KernelSpec& spec, const Extents& x) {
  const auto [down, across] = sample_axes(spec.attributes, x);
  const Extents& grid = spec.inputs.back().shape;
  return {.images = x[0],
          .channels = count_of(x[1]),
          .points = count_of(grid[1] * grid[2]),
          .down = down,
          .across = across};
}

Sampling bound(Sampling sampling, const KernelArgs& args) {
  sampling.dy = args.input<float>(0);
  sampling.x = args.input<float>(args.inputs.size() - 2);
  sampling.grid = args.input<float>(args.inputs.size() - 1);
  sampling.result = args.output<float>(0);
  return sampling;
}

Kernel make_gathering(const Context& context, void (*kernel)(Sampling), const Sampling& sizes,
                      int64_t threads) {
  return [=, grid = flat_grid(context, threads)](const KernelArgs& args) {
    launch(context, kernel, grid, bound(sizes, args));
  };
}

Kernel make_forward(const Context& context, const KernelSpec& spec) {
  return make_gathering(context, sample_points, sizes_of(spec, spec.inputs[0].shape),
                        spec.outputs[0].count());
}

Kernel make_grid_backward(const Context& context, const KernelSpec& spec) {
  return make_gathering(context, sample_to_grid, sizes_of(spec, spec.inputs[1].shape),
                        spec.outputs[0].count() / 2);
}

// Each point adds at most one term to a sum, with a weight of at most 1 or, along an axis that is
// differentiated, the axis's size.
int bits_for_terms(const Sampling& sizes) {
  const auto bits_of = [](int64_t n) -> int { return std::bit_width(static_cast<uint64_t>(n)); };
  int bits = 63 - bits_of(sizes.points.value);
  for (const SampleAxis& axis : {sizes.down, sizes.across}) {
    if (axis.order > 0) bits -= bits_of(axis.pixels);
  }
  return bits;
}

void add_up(const Context& context, SampleBatch batch, std::byte* workspace) {
  const int64_t sums = batch.planes * batch.pixels.value, points = batch.sampling.points.value;
  batch.sums = reinterpret_cast<unsigned long long*>(workspace);
  batch.largest = reinterpret_cast<int*>(batch.sums + sums);
  check(cudaMemsetAsync(workspace, 0, sums * sizeof(int64_t) + batch.planes * sizeof(int),
                        context.stream),
        "cudaMemsetAsync");
  launch(context, find_largest_gradients, row_grid(context, batch.planes, points), batch);
  launch(context, scatter_gradients, flat_grid(context, batch.planes * points), batch);
  launch(context, round_gradients, flat_grid(context, sums), batch);
}

// A plane that does not fit the workspace takes a pass over its points for each part that does.
// The sums are exact, so the bits do not depend on that.
Kernel make_backward(const Context& context, const KernelSpec& spec) {
  const Extents& x = spec.outputs[0].shape;
  const Sampling sizes = sizes_of(spec, x);
  const int64_t planes = x[0] * x[1], pixels = x[2] * x[3];
  const int64_t words = spec.workspace / Bytes{sizeof(int64_t)};  // A plane's largest takes one.
  const int64_t most_pixels = std::min(pixels, words - 1), most_planes = words / (most_pixels + 1);
  return [=, bits = bits_for_terms(sizes)](const KernelArgs& args) {
    for (int64_t plane = 0; plane < planes; plane += most_planes) {
      for (int64_t pixel = 0; pixel < pixels; pixel += most_pixels) {
        add_up(context,
               {.sampling = bound(sizes, args),
                .first_plane = plane,
                .planes = std::min(most_planes, planes - plane),
                .first_pixel = pixel,
                .pixels = divisor_of(std::min(most_pixels, pixels - pixel)),
                .bits = bits},
               args.workspace);
      }
    }
  };
}

}  // namespace

std::vector<CudaOp> grid_sample_ops() {
  return {{"grid_sample", make_forward},
          {"grid_sample_backward", make_backward},
          {"grid_sample_grid_backward", make_grid_backward}};
}

}  // namespace pipefit::cuda
