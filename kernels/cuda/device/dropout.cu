#include "ir/random.h"
#include "kernels/cuda/device/dropout.h"
#include "kernels/cuda/device/packs.cuh"

namespace pipefit::cuda {

__global__ void drop_elements(Dropout p) {
  const RandomState state = {p.random_state[0], p.random_state[1], p.random_state[2]};
  for_each_row(p.rows, [&](Row row) {
    const Division place = divide(row.index, p.examples);
    const uint64_t key =
        p.by_example ? example_key(state, p.stream, place.remainder) : stream_key(state, p.stream);
    const int64_t first_draw = place.quotient * p.width, start = row.index * p.width;
    const auto drop = [&](int64_t index, float x) {
      const uint32_t draw = random_bits(key, static_cast<uint32_t>(first_draw + index));
      if (p.uniform) return x * (p.threshold == 0 ? 0.5F : ((draw >> 9) + 0.5F) * 0x1p-23F);
      return draw >= p.threshold ? x * p.factor : 0;
    };
    transform_indexed(row.share(p.width), p.y + start, drop, p.x + start);
  });
}

}  // namespace pipefit::cuda
