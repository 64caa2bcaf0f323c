#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/layer_norm.h"
#include "kernels/cuda/device/moments.cuh"

namespace pipefit::cuda {
namespace {

__device__ float mean_of(const LayerNormBackward& p, int64_t row) {
  return p.mean == nullptr ? 0 : p.mean[row];
}

}  // namespace

__global__ void __launch_bounds__(kMostBlockThreads) layer_norm_forward(LayerNorm p) {
  for_each_row(p.rows, [&](Row row) {
    const Share share = row.share(p.width);
    const int64_t start = row.index * p.width;
    const Moments moments = measure(share, p.x + start);
    const float rstd = rsqrtf(moments.squares / moments.count + p.epsilon);
    const auto normalise = [&](float x, float weight, float bias) {
      return (x - moments.mean) * rstd * weight + bias;
    };
    transform(share, p.y + start, normalise, p.x + start, p.weight, p.bias);
    if (!row.leads()) return;
    p.mean[row.index] = moments.mean;
    p.rstd[row.index] = rstd;
  });
}

__global__ void __launch_bounds__(kMostBlockThreads) rms_norm_forward(LayerNorm p) {
  for_each_row(p.rows, [&](Row row) {
    const Share share = row.share(p.width);
    const int64_t start = row.index * p.width;
    float squares = 0;
    for_each_value(share, [&](float x) { squares += x * x; }, p.x + start);
    const float rstd = rsqrtf(block_reduce(squares, Sum()) / p.width + p.epsilon);
    const auto normalise = [&](float x, float weight) { return x * rstd * weight; };
    transform(share, p.y + start, normalise, p.x + start, p.weight);
    if (row.leads()) p.rstd[row.index] = rstd;
  });
}

__global__ void __launch_bounds__(kMostBlockThreads) layer_norm_backward(LayerNormBackward p) {
  for_each_row(p.rows, [&](Row row) {
    const Share share = row.share(p.width);
    const int64_t start = row.index * p.width;
    const float mean = mean_of(p, row.index), rstd = p.rstd[row.index];
    float shift = 0, slope = 0;
    const auto add = [&](float dy, float x, float weight) {
      shift += __fmul_rn(dy, weight);
      slope += dy * weight * ((x - mean) * rstd);
    };
    for_each_value(share, add, p.dy + start, p.x + start, p.weight);
    shift = p.mean == nullptr ? 0 : block_reduce(shift, Sum()) / p.width;
    slope = block_reduce(slope, Sum()) / p.width;
    const auto gradient = [&](float dy, float x, float weight) {
      // Never fused, so that the product cancels against its own mean.
      return (__fmul_rn(dy, weight) - shift - (x - mean) * rstd * slope) * rstd;
    };
    transform(share, p.gradient + start, gradient, p.dy + start, p.x + start, p.weight);
  });
}

__global__ void layer_norm_weight_backward(LayerNormBackward p) {
  const auto terms_of = [&](int64_t column) {
    return [&p, column](int64_t row) {
      const int64_t at = row * p.width + column;
      return p.dy[at] * ((p.x[at] - mean_of(p, row)) * p.rstd[row]);
    };
  };
  reduce_columns(p.gradient, p.accumulate, p.width, p.rows, terms_of, Sum());
}

}  // namespace pipefit::cuda
