// Pools take one tap at a time over a block of the output, so vectors run along its rows.

#include "ir/ops/pooling.h"

#include <array>
#include <limits>

#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/sliding.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

constexpr int64_t kBlockOutputs = 2048, kMostBlockPlanes = 16;

// Some whole planes of the output or a part of one, so its elements are adjacent.
struct Block {
  const Routines& simd;
  const Sliding& sliding;
  const std::array<std::vector<float>, 2>& shares;  // Of a tap, by output row and by column.
  Range planes, positions;

  int64_t count() const { return planes.size() * positions.size(); }

  template <class T>
  Rows<T> input(T* x) const {
    return Rows<T>{x, sliding.pixels()}.from(planes.begin);
  }
  template <class T>
  Rows<T> output(T* y) const {
    return Rows<T>{y, sliding.positions()}.from(planes.begin, positions.begin);
  }

  // The planes of dx, which their first block clears.
  Rows<float> input_gradient(float* dx) const {
    if (positions.begin == 0) std::fill_n(input(dx).data, planes.size() * sliding.pixels(), 0);
    return input(dx);
  }

  template <class Visit>
  void for_each_run(Visit visit) const {
    for (int64_t tap = 0; tap < sliding.taps(); ++tap) sliding.for_each_run(tap, positions, visit);
  }

  // Divides the block's elements of the output by the areas of their windows.
  void average(float* to, const float* from) const {
    if (shares[0].empty()) return simd.scale(to, from, count(), 1.0F / sliding.taps(), 0);
    const int64_t width = sliding.output[1];
    for (int64_t plane = 0; plane < planes.size(); ++plane) {
      for (int64_t at = positions.begin; at < positions.end;) {
        const int64_t column = at % width, length = std::min(width - column, positions.end - at);
        const float row_share = shares[0][at / width];
        for (int64_t i = 0; i < length; ++i) *to++ = *from++ * (row_share * shares[1][column + i]);
        at += length;
      }
    }
  }

  // Calls visit(plane, position, winning pixel or -1), with the first two counted within the block.
  template <class Visit>
  void for_each_winner(const float* x, Visit visit) const {
    std::array<float, kBlockOutputs + kRunSlack> values;
    std::array<int32_t, kBlockOutputs + kRunSlack> pixels;
    std::fill_n(values.begin(), count() + kRunSlack, 0);
    std::fill_n(pixels.begin(), count() + kRunSlack, -1);
    const Winners winners = {{values.data(), positions.size()}, {pixels.data(), positions.size()}};
    for_each_run([&](Run run) { simd.challenge_winners(winners, input(x), planes.size(), run); });
    for (int64_t plane = 0; plane < planes.size(); ++plane) {
      for (int64_t i = 0; i < positions.size(); ++i) visit(plane, i, winners.pixels[plane][i]);
    }
  }
};

// "max_pool" picks from x itself.
void max_pool_pick(const Block& block, const KernelArgs& args) {
  const Rows<const float> values = block.input(args.input<float>(0));
  const Rows<float> y = block.output(args.output<float>(0));
  const float if_empty = args.inputs.size() == 1 ? -std::numeric_limits<float>::infinity() : 0;
  block.for_each_winner(args.input<float>(args.inputs.size() - 1),
                        [&](int64_t plane, int64_t i, int32_t pixel) {
                          y[plane][i] = pixel < 0 ? if_empty : values[plane][pixel];
                        });
}

void max_pool_backward(const Block& block, const KernelArgs& args) {
  const Rows<const float> dy = block.output(args.input<float>(0));
  const Rows<float> dx = block.input_gradient(args.output<float>(0));
  block.for_each_winner(args.input<float>(1), [&](int64_t plane, int64_t i, int32_t pixel) {
    if (pixel >= 0) dx[plane][pixel] += dy[plane][i];
  });
}

void avg_pool(const Block& block, const KernelArgs& args) {
  const Rows<const float> x = block.input(args.input<float>(0));
  const Rows<float> y = block.output(args.output<float>(0));
  std::fill_n(y.data, block.count(), 0);
  block.for_each_run([&](Run run) { block.simd.add_from_run(y, x, block.planes.size(), run); });
  block.average(y.data, y.data);
}

void avg_pool_backward(const Block& block, const KernelArgs& args) {
  const Rows<float> dx = block.input_gradient(args.output<float>(0));
  std::array<float, kBlockOutputs> shares;
  block.average(shares.data(), block.output(args.input<float>(0)).data);
  block.for_each_run([&](Run run) {
    block.simd.add_to_run(dx, {shares.data(), block.positions.size()}, block.planes.size(), run);
  });
}

// Empty unless this is an average of which some window counts fewer taps than it has.
std::array<std::vector<float>, 2> uneven_shares(const KernelSpec& spec, const Sliding& sliding) {
  const bool count_padding = counts_padding(spec.attributes);
  const auto taps = [&](size_t axis, int64_t position) {
    return counted_taps(sliding.window, count_padding, axis, sliding.input[axis], position);
  };
  const auto is_even = [&](size_t axis) {
    return std::min(taps(axis, 0), taps(axis, sliding.output[axis] - 1)) ==
           sliding.window.size[axis];
  };
  std::array<std::vector<float>, 2> shares;
  if (!spec.op.starts_with("avg_pool") || (is_even(0) && is_even(1))) return shares;
  for (const size_t axis : {0, 1}) {
    for (int64_t i = 0; i < sliding.output[axis]; ++i) shares[axis].push_back(1.0F / taps(axis, i));
  }
  return shares;
}

using BlockWork = void (*)(const Block&, const KernelArgs&);

Kernel make_pool(BlockWork work, const KernelSpec& spec, const TensorSpec& x, const TensorSpec& y,
                 int threads) {
  const Sliding sliding(Window::of(spec.attributes), x.shape, y.shape);
  if (sliding.pixels() > INT32_MAX) return {};
  const int64_t planes = y.shape[0] * y.shape[1];
  const int64_t step =
      std::clamp<int64_t>(kBlockOutputs / sliding.positions(), 1, kMostBlockPlanes);
  const Team team(threads, y.count() * sliding.taps());
  return [=, &simd = routines(), shares = uneven_shares(spec, sliding)](const KernelArgs& args) {
    team.for_each(ceil_div(planes, step), [&](int64_t index) {
      for_each_piece({0, sliding.positions()}, kBlockOutputs, [&](Range positions) {
        work({simd, sliding, shares, Range{0, planes}.piece(index, step), positions}, args);
      });
    });
  };
}

template <BlockWork Work>
Kernel make_forward(const KernelSpec& spec, int threads) {
  return make_pool(Work, spec, spec.inputs[0], spec.outputs[0], threads);
}

template <BlockWork Work>
Kernel make_backward(const KernelSpec& spec, int threads) {
  return make_pool(Work, spec, spec.outputs[0], spec.inputs[0], threads);
}

}  // namespace

std::vector<TunedOp> pooling_ops() {
  return {{"max_pool", make_forward<max_pool_pick>},
          {"max_pool_backward", make_backward<max_pool_backward>},
          {"max_pool_pick", make_forward<max_pool_pick>},
          {"avg_pool", make_forward<avg_pool>},
          {"avg_pool_backward", make_backward<avg_pool_backward>}};
}

}  // namespace pipefit::cpu
