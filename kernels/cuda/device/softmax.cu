#include "kernels/cuda/device/packs.cuh"
#include "kernels/cuda/device/softmax.h"

namespace pipefit::cuda {

__global__ void __launch_bounds__(kMostBlockThreads) softmax_forward(Softmax p) {
  for_each_row(p.rows, [&](Row row) {
    const Share share = row.share(p.width);
    const int64_t start = row.index * p.width;
    float largest = Max::identity(), sum = 0;
    for_each_value(share, [&](float x) { largest = Max()(largest, x); }, p.x + start);
    largest = block_reduce(largest, Max());
    for_each_value(share, [&](float x) { sum += expf(x - largest); }, p.x + start);
    sum = block_reduce(sum, Sum());
    const bool masked = p.safe && largest == -infinity();
    const float term = p.logarithm ? logf(sum) : 1 / sum;
    const auto result = [&](float x) {
      if (p.logarithm) return x - largest - term;
      return masked ? 0 : expf(x - largest) * term;
    };
    transform(share, p.y + start, result, p.x + start);
  });
}

__global__ void __launch_bounds__(kMostBlockThreads) softmax_backward(SoftmaxBackward p) {
  for_each_row(p.rows, [&](Row row) {
    const Share share = row.share(p.width);
    const int64_t start = row.index * p.width;
    float sum = 0;
    const auto add = [&](float dy, float y) { sum += p.logarithm ? dy : dy * y; };
    for_each_value(share, add, p.dy + start, p.y + start);
    sum = block_reduce(sum, Sum());
    const auto gradient = [&](float dy, float y) {
      return p.logarithm ? dy - expf(y) * sum : y * (dy - sum);
    };
    transform(share, p.dx + start, gradient, p.dy + start, p.y + start);
  });
}

}  // namespace pipefit::cuda
