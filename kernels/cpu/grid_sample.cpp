// The pixels and weights of a block of points are found once, and then serve each channel. A plane
// of dx has one owner, which adds to it in the order of the points.

#include "ir/ops/grid_sample.h"

#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

constexpr int64_t kBlockPoints = 256, kOutside = -1;

// For the corners of a cell, in row-major order.
template <class T>
using Corners = std::array<T, 4>;

// Where one point of the grid falls.
struct Cell {
  Neighbours<float> rows, columns;
  Corners<int64_t> pixels;
  bool is_inside;

  Corners<float> read(const float* plane) const {
    if (is_inside)
      return {plane[pixels[0]], plane[pixels[0] + 1], plane[pixels[2]], plane[pixels[2] + 1]};
    Corners<float> values;
    for (size_t i = 0; i < 4; ++i) values[i] = pixels[i] == kOutside ? 0 : plane[pixels[i]];
    return values;
  }
};

float dot(const Corners<float>& a, const Corners<float>& b) {
  return (a[0] * b[0] + a[2] * b[2]) + (a[1] * b[1] + a[3] * b[3]);
}

struct Sampling {
  SampleAxis down, across;
  int64_t images, channels, points;

  int64_t pixels() const { return down.pixels * across.pixels; }
  int64_t blocks() const { return ceil_div(points, kBlockPoints); }
  int64_t cost() const { return 8 * images * channels * points; }

  Cell cell(const float* point) const {
    Cell cell = {.rows = down.at(point[1]), .columns = across.at(point[0])};
    for (int corner = 0; corner < 4; ++corner) {
      const int i = corner / 2, j = corner % 2;
      const int64_t row = cell.rows.start + i, column = cell.columns.start + j;
      const bool met =
          i < down.taps() && j < across.taps() && down.contains(row) && across.contains(column);
      cell.pixels[corner] = met ? row * across.pixels + column : kOutside;
    }
    cell.is_inside = cell.pixels[0] != kOutside && cell.pixels[3] != kOutside;
    return cell;
  }

  // Differentiated that much further.
  Corners<float> weights(const Cell& cell, int by_down = 0, int by_across = 0) const {
    Corners<float> result;
    for (int corner = 0; corner < 4; ++corner) {
      result[corner] = cell.rows.weight(corner / 2, down.order + by_down) *
                       cell.columns.weight(corner % 2, across.order + by_across);
    }
    return result;
  }
};

// Consecutive points of one image. The grid is the last input of all three ops.
struct Block {
  Range points;
  std::array<Cell, kBlockPoints> cells;
  std::array<Corners<float>, kBlockPoints> weights;

  Block(const Sampling& s, const KernelArgs& args, int64_t image, int64_t index)
      : points(Range{0, s.points}.piece(index, kBlockPoints)) {
    const float* grid = args.input<float>(args.inputs.size() - 1);
    for (int64_t i = 0; i < points.size(); ++i) {
      cells[i] = s.cell(grid + 2 * (image * s.points + points.begin + i));
      weights[i] = s.weights(cells[i]);
    }
  }
};

void sample(const Sampling& s, const KernelArgs& args, int64_t image, const Block& block) {
  for (int64_t plane = image * s.channels; plane < (image + 1) * s.channels; ++plane) {
    const float* x = args.input<float>(0) + plane * s.pixels();
    float* const y = args.output<float>(0) + plane * s.points + block.points.begin;
    for (int64_t i = 0; i < block.points.size(); ++i) {
      y[i] = dot(block.weights[i], block.cells[i].read(x));
    }
  }
}

void to_grid(const Sampling& s, const KernelArgs& args, int64_t image, const Block& block) {
  std::array<Corners<float>, kBlockPoints> sums = {};  // Of dy * x over the channels.
  for (int64_t plane = image * s.channels; plane < (image + 1) * s.channels; ++plane) {
    const float* dy = args.input<float>(0) + plane * s.points + block.points.begin;
    const float* x = args.input<float>(1) + plane * s.pixels();
    for (int64_t i = 0; i < block.points.size(); ++i) {
      const Corners<float> values = block.cells[i].read(x);
      for (size_t corner = 0; corner < 4; ++corner) sums[i][corner] += dy[i] * values[corner];
    }
  }
  float* const dgrid = args.output<float>(0) + 2 * (image * s.points + block.points.begin);
  for (int64_t i = 0; i < block.points.size(); ++i) {
    dgrid[2 * i] = dot(s.weights(block.cells[i], 0, 1), sums[i]);
    dgrid[2 * i + 1] = dot(s.weights(block.cells[i], 1, 0), sums[i]);
  }
}

// For some planes of one image.
void to_images(const Sampling& s, const KernelArgs& args, Range planes) {
  const Rows<float> dx = {args.output<float>(0), s.pixels()};
  std::fill(dx[planes.begin], dx[planes.end], 0);
  for (int64_t index = 0; index < s.blocks(); ++index) {
    const Block block(s, args, planes.begin / s.channels, index);
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      const float* dy = args.input<float>(0) + plane * s.points + block.points.begin;
      float* const sums = dx[plane];
      for (int64_t i = 0; i < block.points.size(); ++i) {
        const float gradient = dy[i];
        for (size_t corner = 0; corner < 4; ++corner) {
          const int64_t pixel = block.cells[i].pixels[corner];
          if (pixel != kOutside) sums[pixel] += block.weights[i][corner] * gradient;
        }
      }
    }
  }
}

Sampling sampling_of(const KernelSpec& spec, const Extents& x) {
  const auto [down, across] = sample_axes(spec.attributes, x);
  const Extents& grid = spec.inputs.back().shape;
  return {down, across, x[0], x[1], grid[1] * grid[2]};
}

// In both of these ops, x comes just before the grid.
template <void (*Work)(const Sampling&, const KernelArgs&, int64_t, const Block&)>
Kernel make_gathering(const KernelSpec& spec, int threads) {
  const Sampling s = sampling_of(spec, spec.inputs[spec.inputs.size() - 2].shape);
  return [s, team = Team(threads, s.cost())](const KernelArgs& args) {
    team.for_each(s.images * s.blocks(), [&](int64_t task) {
      const int64_t image = task / s.blocks();
      Work(s, args, image, Block(s, args, image, task % s.blocks()));
    });
  };
}

Kernel make_backward(const KernelSpec& spec, int threads) {
  const Sampling s = sampling_of(spec, spec.outputs[0].shape);
  return [s, team = Team(threads, s.cost())](const KernelArgs& args) {
    team.split(s.images * s.channels, 1, [&](Range planes) {
      while (planes.size() > 0) {
        const int64_t end = std::min(planes.end, round_up(planes.begin + 1, s.channels));
        to_images(s, args, {planes.begin, end});
        planes.begin = end;
      }
    });
  };
}

}  // namespace

std::vector<TunedOp> grid_sample_ops() {
  return {{"grid_sample", make_gathering<sample>},
          {"grid_sample_backward", make_backward},
          {"grid_sample_grid_backward", make_gathering<to_grid>}};
}

}  // namespace pipefit::cpu
