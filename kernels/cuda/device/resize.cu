#include "kernels/cuda/device/resize.h"
#include "kernels/cuda/device/threads.cuh"

namespace pipefit::cuda {
namespace {

using Axis = ResizeAxis<float>;

// The result is [planes, height, width], and each element is function(plane, row, column).
template <class Function>
__device__ void generate(const Resizing& p, Function function) {
  for_each_index(flat_share(p.count), [&](int64_t index) {
    const Division column = divide(index, p.width), row = divide(column.quotient, p.height);
    p.result[index] = function(row.quotient, row.remainder, column.remainder);
  });
}

// The weighted sum of value(pixel) over a footprint.
template <class Value>
__device__ float sum_over(const Axis& axis, const Footprint<float>& footprint, Value value) {
  float sum = 0;
  for_each_index({0, 1, footprint.taps}, [&](int64_t tap) {
    sum += axis.weight(footprint, tap) * value(axis.pixel(footprint, tap));
  });
  return sum;
}

// The first position whose footprint ends at the pixel or after it. The guess is off by about the
// number of positions that read the pixel, so the search costs no more than their sum.
__device__ int64_t first_reader(const Axis& axis, int64_t pixel) {
  const auto falls_short = [&](int64_t position) {
    const Footprint<float> footprint = axis.at(position);
    return axis.pixel(footprint, footprint.taps - 1) < pixel;
  };
  const float ratio = static_cast<float>(axis.positions) / static_cast<float>(axis.pixels);
  int64_t position = min(static_cast<int64_t>(static_cast<float>(pixel) * ratio), axis.positions);
  while (position > 0 && !falls_short(position - 1)) --position;
  while (position < axis.positions && falls_short(position)) ++position;
  return position;
}

// Taps beyond an edge pile up on its pixel. An area has none of those, but may have many others.
__device__ float weight_on(const Axis& axis, const Footprint<float>& footprint, int64_t pixel) {
  if (axis.mode == ResizeMode::kArea) return axis.weight(footprint, pixel - footprint.start);
  return sum_over(axis, footprint, [&](int64_t met) { return met == pixel ? 1.0F : 0.0F; });
}

// The weighted sum of value(position) over the positions, from `first` on, that read the pixel.
template <class Value>
__device__ float sum_over_readers(const Axis& axis, int64_t pixel, int64_t first, Value value) {
  float sum = 0;
#pragma unroll 1
  for (int64_t position = first; position < axis.positions; ++position) {
    const Footprint<float> footprint = axis.at(position);
    if (axis.pixel(footprint, 0) > pixel) break;
    sum += weight_on(axis, footprint, pixel) * value(position);
  }
  return sum;
}

}  // namespace

__global__ void resize_forward(Resizing p) {
  generate(p, [&](int64_t plane, int64_t row, int64_t column) {
    const Footprint<float> columns = p.across.at(column);
    return sum_over(p.down, p.down.at(row), [&](int64_t i) {
      const float* line = p.values + (plane * p.down.pixels + i) * p.across.pixels;
      return sum_over(p.across, columns, [&](int64_t j) { return line[j]; });
    });
  });
}

__global__ void resize_backward(Resizing p) {
  generate(p, [&](int64_t plane, int64_t row, int64_t column) {
    const int64_t left = first_reader(p.across, column);
    return sum_over_readers(p.down, row, first_reader(p.down, row), [&](int64_t i) {
      const float* line = p.values + (plane * p.down.positions + i) * p.across.positions;
      return sum_over_readers(p.across, column, left, [&](int64_t j) { return line[j]; });
    });
  });
}

}  // namespace pipefit::cuda
