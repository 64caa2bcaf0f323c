#include "kernels/cuda/device/halves.cuh"
#include "kernels/cuda/device/matmul.h"
#include "kernels/cuda/device/threads.cuh"

namespace pipefit::cuda {

__global__ void spread_bias(BiasRows p) {
  for_each_row(p.rows, [&](Row row) {
    const int64_t start = row.index * p.columns;
    for_each_index(row.share(p.columns), [&](int64_t j) {
      const float bias = p.bias ? __ldg(p.bias + j) : 0;
      if (is_half(p.storage)) {
        static_cast<uint16_t*>(p.y)[start + j] = to_half(p.storage, bias);
      } else {
        float& y = static_cast<float*>(p.y)[start + j];
        y = (p.accumulate ? y : 0) + bias;
      }
    });
  });
}

}  // namespace pipefit::cuda
