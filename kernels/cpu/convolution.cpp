// With the images seen as matrices of patches, the three convolutions of one group are
//   y = weight x,   dx = weight^T dy,   dweight = dy x^T.
// They are cut into tiles that fit the cache and the workspace. One worker makes all the steps that
// reach a part of the output, so no sum depends on how threads are scheduled.

#include <map>

#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/patches.h"
#include "kernels/cpu/team.h"
#include "kernels/cpu/winograd.h"

namespace pipefit::cpu {
namespace {

// A tile's rows of x, rows of y and columns, unless threads or the workspace ask for fewer.
constexpr int64_t kPatchRows = 288, kOutputRows = 512, kColumns = 256;
constexpr int64_t kLeastRowsToShare = 32, kColumnGrain = 64, kMultiplyAddsPerCost = 32;
constexpr Bytes kLeastShare = 128 * kKiB, kBufferAlignment = 256;

// A length, cut into steps of which the last may be short.
struct Axis {
  int64_t size, step;

  static Axis cut(int64_t size, int64_t longest, int64_t grain = 1) {
    const int64_t steps = ceil_div(size, std::max<int64_t>(longest, 1));
    return {size, std::min(size, round_up(ceil_div(size, steps), grain))};
  }

  int64_t steps() const { return ceil_div(size, step); }
  Range operator[](int64_t index) const { return Range{0, size}.piece(index, step); }
  std::array<int64_t, 2> lengths() const { return {step, (*this)[steps() - 1].size()}; }
  void halve() { step = ceil_div(step, 2); }
};

// Outputs and channels count within a group.
struct Tile {
  int64_t group;
  Range outputs, channels, images, positions;
};

struct Tiling {
  Pass pass;
  bool accumulate;
  GemmCode code;
  int64_t groups;
  Sliding over_x, over_y;
  Axis outputs, channels, images, positions;

  Patches patches(const Sliding& sliding, const Axis& rows) const {
    return {sliding, groups * rows.size, images.step, positions.step};
  }
  Patches x() const { return patches(over_x, channels); }
  Patches y() const { return patches(over_y, outputs); }
  Bytes x_bytes() const { return round_up(x().buffer_bytes(channels.step), kBufferAlignment); }
  Bytes y_bytes() const { return round_up(y().buffer_bytes(outputs.step), kBufferAlignment); }

  // For each group, a task is one step of each of these two.
  std::pair<Axis, Axis> task_axes() const {
    if (pass == Pass::kWeightBackward) return {outputs, channels};
    return {images, pass == Pass::kForward ? outputs : channels};
  }
  int64_t tasks() const { return groups * task_axes().first.steps() * task_axes().second.steps(); }
};

// A step's outputs, channels and columns, and whether it adds to its result.
using StepKind = std::tuple<int64_t, int64_t, int64_t, bool>;

GemmShape shape_of(const Tiling& t, const StepKind& kind) {
  const auto [outputs, channels, columns, adds] = kind;
  const int64_t rows = channels * t.over_x.taps();
  const int64_t weight = t.channels.size * t.over_x.taps();
  const int64_t x = t.x().row_stride(), y = t.y().row_stride();
  if (t.pass == Pass::kForward) {
    return {outputs, columns, rows, {weight, 1}, {x, 1}, {y, 1}, false, adds};
  }
  if (t.pass == Pass::kBackward) {
    return {rows, columns, outputs, {1, weight}, {y, 1}, {x, 1}, false, adds};
  }
  return {outputs, rows, columns, {y, 1}, {1, x}, {weight, 1}, false, adds};
}

std::map<StepKind, GemmShape> step_shapes(const Tiling& t) {
  const int64_t summed_steps = t.pass == Pass::kForward    ? t.channels.steps()
                               : t.pass == Pass::kBackward ? t.outputs.steps()
                                                           : t.images.steps() * t.positions.steps();
  std::map<StepKind, GemmShape> shapes;
  for (const int64_t outputs : t.outputs.lengths()) {
    for (const int64_t channels : t.channels.lengths()) {
      // Only one of the images and the positions has two lengths.
      for (const size_t i : {0, 1}) {
        for (const bool adds : {t.accumulate, t.accumulate || summed_steps > 1}) {
          const int64_t columns = t.images.lengths()[i] * t.positions.lengths()[i];
          const StepKind kind = {outputs, channels, columns, adds};
          shapes.try_emplace(kind, shape_of(t, kind));
        }
      }
    }
  }
  return shapes;
}

Tiling preferred_tiling(Pass pass, const KernelSpec& spec) {
  const Extents &x = x_shape(pass, spec), &y = y_shape(pass, spec);
  const Sliding sliding(Window::of(spec.attributes), x, y);
  const int64_t groups = spec.attributes.integer("groups");
  return {.pass = pass,
          .accumulate = spec.accumulate,
          .code = gemm_code(spec),
          .groups = groups,
          .over_x = sliding,
          .over_y = {{}, y, y},
          .outputs = Axis::cut(y[1] / groups, kOutputRows),
          .channels = Axis::cut(x[1] / groups, kPatchRows / sliding.taps()),
          .images = Axis::cut(x[0], kColumns / sliding.positions()),
          .positions = Axis::cut(sliding.positions(), kColumns, kColumnGrain)};
}

// Cuts finer until the workers have even shares, or the tiles would be too small to be fast.
void spread(Tiling& t, int workers) {
  while (t.tasks() % workers != 0 && t.tasks() < 4 * int64_t{workers}) {
    if (t.pass != Pass::kForward && t.channels.step > 1 &&
        t.channels.step * t.over_x.taps() >= 2 * kLeastRowsToShare) {
      t.channels.halve();
    } else if (t.pass != Pass::kBackward && t.outputs.step >= 2 * kLeastRowsToShare) {
      t.outputs.halve();
    } else if (t.pass != Pass::kWeightBackward && t.images.step > 1) {
      t.images.halve();
    } else {
      return;
    }
  }
}

// Halves the tile's longest side until a worker needs at most `share`. False if it never does.
bool shrink(Tiling& t, Bytes share) {
  const auto fits = [&](const auto& kind) {
    const Bytes scratch = share - t.x_bytes() - t.y_bytes();
    return scratch >= 0 && Gemm::scratch_bytes(kind.second, t.code) <= scratch;
  };
  while (!std::ranges::all_of(step_shapes(t), fits)) {
    const int64_t rows = t.channels.step > 1 ? t.channels.step * t.over_x.taps() : 1;
    const int64_t longest = std::max({rows, t.outputs.step, t.images.step * t.positions.step});
    if (longest == 1) return false;
    Axis& columns = t.images.step > 1 ? t.images : t.positions;
    (longest == rows ? t.channels : longest == t.outputs.step ? t.outputs : columns).halve();
  }
  return true;
}

struct Worker {
  const KernelArgs& args;
  int number;
  std::byte* share;  // Of the workspace: the buffers of x and of y, then the product's scratch.
};

// The matrix of x or that of y.
struct Side {
  Patches patches;
  Axis axis;
  Range Tile::* rows;
  Bytes offset;  // Of its buffer, in a share.

  float* buffer(const Worker& w) const { return reinterpret_cast<float*>(w.share + offset); }

  PatchBlock block(const Tile& tile) const {
    const int64_t first = tile.group * axis.size;
    return {tile.images, {first + (tile.*rows).begin, first + (tile.*rows).end}, tile.positions};
  }

  const float* read(const Worker& w, size_t input, const Tile& tile) const {
    return patches.read(w.args.input<float>(input), block(tile), buffer(w));
  }
};

class Convolution {
 public:
  Convolution(const Tiling& t, const Team& team, Bytes share)
      : t_(t),
        x_{t.x(), t.channels, &Tile::channels, 0},
        y_{t.y(), t.outputs, &Tile::outputs, t.x_bytes()},
        scratch_(t.x_bytes() + t.y_bytes()),
        share_(share),
        team_(team) {
    for (const auto& [kind, shape] : step_shapes(t))
      gemms_.try_emplace(kind, shape, t.code, team.workers());
  }

  void operator()(const KernelArgs& args) const {
    const std::pair<Axis, Axis> axes = t_.task_axes();
    team_.share(t_.tasks(), [&](int64_t task, int number) {
      const Worker w = {args, number, args.workspace + number * share_};
      const int64_t outer = task / axes.second.steps(), group = outer / axes.first.steps();
      const Range first = axes.first[outer % axes.first.steps()];
      const Range second = axes.second[task % axes.second.steps()];
      switch (t_.pass) {
        case Pass::kForward:
          return to_images(w, {.group = group, .outputs = second, .images = first}, x_, y_);
        case Pass::kBackward:
          return to_images(w, {.group = group, .channels = second, .images = first}, y_, x_);
        case Pass::kWeightBackward:
          return to_weight(w, {.group = group, .outputs = first, .channels = second});
      }
    });
  }

 private:
  int64_t weight_offset(const Tile& tile) const {
    return (y_.block(tile).channels.begin * t_.channels.size + tile.channels.begin) *
           t_.over_x.taps();
  }

  void multiply(const Worker& w, const Tile& tile, float* c, const float* a, const float* b,
                bool adds) const {
    const int64_t columns = tile.images.size() * tile.positions.size();
    gemms_.at({tile.outputs.size(), tile.channels.size(), columns, adds})(
        {.a = a,
         .b = b,
         .bias = nullptr,
         .c = c,
         .scratch = {w.share + scratch_, w.share + share_}},
        w.number);
  }

  void to_images(const Worker& w, Tile tile, const Side& from, const Side& to) const {
    auto* const images = w.args.output<float>(0);
    for (int64_t part = 0; part < t_.positions.steps(); ++part) {
      tile.positions = t_.positions[part];
      float* const result = to.patches.destination(images, to.block(tile), to.buffer(w));
      for (int64_t step = 0; step < from.axis.steps(); ++step) {
        tile.*from.rows = from.axis[step];
        multiply(w, tile, result, w.args.input<float>(1) + weight_offset(tile),
                 from.read(w, 0, tile), step > 0);
      }
      to.patches.write(images, to.block(tile), result);
    }
  }

  void to_weight(const Worker& w, Tile tile) const {
    for (int64_t step = 0; step < t_.images.steps() * t_.positions.steps(); ++step) {
      tile.images = t_.images[step / t_.positions.steps()];
      tile.positions = t_.positions[step % t_.positions.steps()];
      multiply(w, tile, w.args.output<float>(0) + weight_offset(tile), y_.read(w, 0, tile),
               x_.read(w, 1, tile), t_.accumulate || step > 0);
    }
  }

  Tiling t_;
  Side x_, y_;
  Bytes scratch_, share_;
  Team team_;
  std::map<StepKind, Gemm> gemms_;
};

template <Pass Which>
Kernel make(const KernelSpec& spec, int threads) {
  if (Kernel kernel = make_depthwise(Which, spec, threads)) return kernel;
  if (Kernel kernel = make_winograd(Which, spec, threads)) return kernel;
  Tiling t = preferred_tiling(Which, spec);
  const int64_t outputs = t.images.size * t.groups * t.outputs.size * t.positions.size;
  const Team team(threads, outputs * t.channels.size * t.over_x.taps() / kMultiplyAddsPerCost,
                  spec.workspace / kLeastShare);
  const Bytes share = spec.workspace / team.workers() / kBufferAlignment * kBufferAlignment;
  spread(t, team.workers());
  return shrink(t, share) ? Convolution(t, team, share) : Kernel();
}

}  // namespace

std::vector<TunedOp> convolution_ops() {
  return {{"conv2d", make<Pass::kForward>},
          {"conv2d_backward", make<Pass::kBackward>},
          {"conv2d_weight_backward", make<Pass::kWeightBackward>}};
}

}  // namespace pipefit::cpu
