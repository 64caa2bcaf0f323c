#include "kernels/cuda/device/grid_sample.h"
#include "kernels/cuda/device/threads.cuh"

namespace pipefit::cuda {
namespace {

constexpr int64_t kOutside = -1;

// Where one point of the grid falls.
struct Cell {
  Neighbours<float> rows, columns;

  __device__ Cell(const Sampling& p, int64_t point)
      : rows(p.down.at(p.grid[2 * point + 1])), columns(p.across.at(p.grid[2 * point])) {}

  // Point number `point` of the image that has that plane.
  __device__ Cell(const Sampling& p, int64_t plane, int64_t point)
      : Cell(p, divide(plane, p.channels).quotient * p.points.value + point) {}

  // Calls visit(pixel in its plane, weight), with the weights differentiated that much further.
  template <class Visit>
  __device__ void for_each_tap(const Sampling& p, Visit visit, int down = 0, int across = 0) const {
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      const int i = tap / 2, j = tap % 2;
      if (i >= p.down.taps() || j >= p.across.taps()) continue;
      const int64_t row = rows.start + i, column = columns.start + j;
      const bool inside = p.down.contains(row) && p.across.contains(column);
      visit(inside ? row * p.across.pixels + column : kOutside,
            rows.weight(i, p.down.order + down) * columns.weight(j, p.across.order + across));
    }
  }

  __device__ float sample(const Sampling& p, int64_t plane, int down = 0, int across = 0) const {
    const float* x = p.x + plane * p.down.pixels * p.across.pixels;
    float sum = 0;
    const auto add = [&](int64_t pixel, float weight) {
      sum += weight * (pixel == kOutside ? 0 : x[pixel]);
    };
    for_each_tap(p, add, down, across);
    return sum;
  }
};

// The power of two that turns a plane's gradients into integers. A float whose exponent field is e
// is below 2^(e - 126).
__device__ int shift_of(const SampleBatch& p, int64_t plane) {
  return p.bits - ((p.largest[plane] >> 23) - 126);
}

__device__ bool is_finite(const SampleBatch& p, int64_t plane) {
  return p.largest[plane] < __float_as_int(infinity());
}

}  // namespace

__global__ void sample_points(Sampling p) {
  for_each_index(flat_share(p.images * p.channels.value * p.points.value), [&](int64_t index) {
    const Division at = divide(index, p.points);
    p.result[index] = Cell(p, at.quotient, at.remainder).sample(p, at.quotient);
  });
}

__global__ void sample_to_grid(Sampling p) {
  const int64_t channels = p.channels.value;
  for_each_index(flat_share(p.images * p.points.value), [&](int64_t point) {
    const Division at = divide(point, p.points);
    const Cell cell(p, point);
    float across = 0, down = 0;
    for_each_index({at.quotient * channels, 1, (at.quotient + 1) * channels}, [&](int64_t plane) {
      const float dy = p.dy[plane * p.points.value + at.remainder];
      across += dy * cell.sample(p, plane, 0, 1);
      down += dy * cell.sample(p, plane, 1, 0);
    });
    p.result[2 * point] = across;
    p.result[2 * point + 1] = down;
  });
}

// Without their signs, floats are ordered as their bits are, with NaN last.
__global__ void find_largest_gradients(SampleBatch p) {
  const int64_t points = p.sampling.points.value;
  const auto larger = [](int a, int b) { return max(a, b); };
  for_each_row(p.planes, [&](Row row) {
    const float* dy = p.sampling.dy + (p.first_plane + row.index) * points;
    int largest = 0;
    for_each_index(row.share(points),
                   [&](int64_t i) { largest = max(largest, __float_as_int(dy[i]) & 0x7fffffff); });
    largest = block_reduce(largest, larger);
    if (row.leads()) atomicMax(p.largest + row.index, largest);
  });
}

__global__ void scatter_gradients(SampleBatch p) {
  const Sampling& s = p.sampling;
  for_each_index(flat_share(p.planes * s.points.value), [&](int64_t index) {
    const Division at = divide(index, s.points);
    if (!is_finite(p, at.quotient)) return;
    const float dy = ldexpf(s.dy[p.first_plane * s.points.value + index], shift_of(p, at.quotient));
    unsigned long long* const sums = p.sums + at.quotient * p.pixels.value;
    const Cell cell(s, p.first_plane + at.quotient, at.remainder);
    cell.for_each_tap(s, [&](int64_t pixel, float weight) {
      const int64_t place = pixel - p.first_pixel;
      if (place < 0 || place >= p.pixels.value) return;
      atomicAdd(sums + place, static_cast<unsigned long long>(llrintf(weight * dy)));
    });
  });
}

__global__ void round_gradients(SampleBatch p) {
  const Sampling& s = p.sampling;
  float* const dx = s.result + p.first_plane * s.down.pixels * s.across.pixels + p.first_pixel;
  for_each_index(flat_share(p.planes * p.pixels.value), [&](int64_t index) {
    const int64_t plane = divide(index, p.pixels).quotient;
    const auto sum = static_cast<float>(static_cast<long long>(p.sums[index]));
    dx[index] = is_finite(p, plane) ? ldexpf(sum, -shift_of(p, plane)) : __int_as_float(0x7fc00000);
  });
}

}  // namespace pipefit::cuda
