#include "kernels/cuda/device/pooling.h"
#include "kernels/cuda/device/threads.cuh"

namespace pipefit::cuda {
namespace {

// A pixel or a window.
struct Point {
  int64_t plane;
  int row, column;
  int64_t index;  // In its tensor.
};

struct Interval {
  int begin, end, step;

  __device__ bool steps_on(int place) const { return step == 1 || (place - begin) % step == 0; }
};

// A rectangle of pixels or of windows, in a tensor [planes, height, width].
struct Patch {
  int64_t plane, height, width;
  Interval rows, columns;

  __device__ Point at(int row, int column) const {
    return {plane, row, column, (plane * height + row) * width + column};
  }

  // Goes in row-major order, and stops at the first point that fails.
  template <class Test>
  __device__ bool all_of(Test test) const {
#pragma unroll 1
    for (int row = rows.begin; row < rows.end; row += rows.step) {
#pragma unroll 1
      for (int column = columns.begin; column < columns.end; column += columns.step) {
        if (!test(at(row, column))) return false;
      }
    }
    return true;
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    all_of([&](Point point) {
      visit(point);
      return true;
    });
  }
};

__device__ int start_of(const Pooling::Axis& axis, int window) {
  return window * static_cast<int>(axis.stride.value) - axis.padding;
}

__device__ Interval pixels_of(const Pooling::Axis& axis, int window) {
  const int start = start_of(axis, window), step = axis.dilation;
  return {start >= 0 ? start : (start % step + step) % step,
          min(start + axis.reach, static_cast<int>(axis.pixels.value)), step};
}

// Dilated ones may step over the pixel.
__device__ Interval windows_over(const Pooling::Axis& axis, int pixel) {
  const auto started_by = [&](int place) {
    return place < 0 ? 0 : static_cast<int>(divide(place, axis.stride).quotient) + 1;
  };
  return {started_by(pixel + axis.padding - axis.reach),
          min(started_by(pixel + axis.padding), static_cast<int>(axis.windows.value)), 1};
}

__device__ Patch pixels_of(const Pooling& p, Point window) {
  return {window.plane, p.height.pixels.value, p.width.pixels.value,
          pixels_of(p.height, window.row), pixels_of(p.width, window.column)};
}

__device__ Patch windows_over(const Pooling& p, Point pixel) {
  return {pixel.plane, p.height.windows.value, p.width.windows.value,
          windows_over(p.height, pixel.row), windows_over(p.width, pixel.column)};
}

// The result is [planes, height, width], and each element is `function` of its point.
template <class Function>
__device__ void generate(const Pooling& p, Divisor height, Divisor width, Function function) {
  for_each_index(flat_share(p.count), [&](int64_t index) {
    const Division column = divide(index, width), row = divide(column.quotient, height);
    p.result[index] = function(Point{row.quotient, static_cast<int>(row.remainder),
                                     static_cast<int>(column.remainder), index});
  });
}

// Whether a later value takes the lead from an earlier one.
__device__ bool overtakes(float later, float earlier) {
  return !isnan(earlier) && !(later <= earlier);
}

// Most pixels meet a better one within a few steps, so this is cheap even for large windows.
__device__ bool wins(const Pooling& p, Point pixel, Point window) {
  const float own = p.x[pixel.index];
  const Patch patch = pixels_of(p, window);
  if (!patch.rows.steps_on(pixel.row) || !patch.columns.steps_on(pixel.column)) return false;
  return patch.all_of([&](Point other) {
    const float value = p.x[other.index];
    return other.index < pixel.index ? overtakes(own, value) : !overtakes(value, own);
  });
}

// What a window's sum is divided by.
__device__ float area_of(const Pooling& p, Point window) {
  const auto taps = [](const Pooling::Axis& axis, int place) {
    const int start = start_of(axis, place);
    const int end = min(start + axis.reach, static_cast<int>(axis.pixels.value) + axis.margin);
    return static_cast<float>(end - max(start, -axis.margin));
  };
  return taps(p.height, window.row) * taps(p.width, window.column);
}

}  // namespace

__global__ void pick_winners(Pooling p) {
  generate(p, p.height.windows, p.width.windows, [&](Point window) {
    const Patch patch = pixels_of(p, window);
    if (patch.rows.begin >= patch.rows.end || patch.columns.begin >= patch.columns.end) {
      return p.if_empty;
    }
    int64_t winner = patch.at(patch.rows.begin, patch.columns.begin).index;
    float best = Max::identity();
    patch.for_each([&](Point pixel) {
      const float value = p.x[pixel.index];
      if (!overtakes(value, best)) return;
      best = value;
      winner = pixel.index;
    });
    return p.values == p.x ? best : p.values[winner];
  });
}

__global__ void max_pool_backward(Pooling p) {
  generate(p, p.height.pixels, p.width.pixels, [&](Point pixel) {
    float sum = 0;
    windows_over(p, pixel).for_each([&](Point window) {
      if (wins(p, pixel, window)) sum += p.values[window.index];
    });
    return sum;
  });
}

__global__ void avg_pool_forward(Pooling p) {
  generate(p, p.height.windows, p.width.windows, [&](Point window) {
    float sum = 0;
    pixels_of(p, window).for_each([&](Point pixel) { sum += p.values[pixel.index]; });
    return sum / area_of(p, window);
  });
}

__global__ void avg_pool_backward(Pooling p) {
  generate(p, p.height.pixels, p.width.pixels, [&](Point pixel) {
    float sum = 0;
    windows_over(p, pixel).for_each(
        [&](Point window) { sum += p.values[window.index] / area_of(p, window); });
    return sum;
  });
}

}  // namespace pipefit::cuda
