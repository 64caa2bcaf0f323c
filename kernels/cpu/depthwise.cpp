// A padded plane of x is dealt into one sheet for each phase of the stride, and y is laid out in a
// sheet with rows as long. A tap then links places that are a fixed distance apart, so vectors run
// along whole sheets, however short the rows. The surplus places of y's sheet are dropped from a
// result, and are zeros in a gradient.

#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/sliding.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

// Inputs times outputs of a group.
constexpr int64_t kMostPairs = 16;

// A tile has about this many floats of x, and so stays near the core. Its rows move in several
// planes at once, which pays for starting on a short row.
constexpr int64_t kTileFloats = 4096, kMostTileGroups = 16;

// The sheets of one of the two images, in a worker's buffer.
struct Sheets {
  Sliding sliding;   // Its taps are the phases, and its positions the places of a sheet.
  int64_t channels;  // Of a group.
  int64_t length;    // The room for a sheet.

  int64_t group_floats() const { return channels * sliding.taps() * length; }
};

// Some groups of one image, and some places of their sheets.
struct Tile {
  int64_t image;
  Range groups, places;
};

class Depthwise {
 public:
  Depthwise(Pass pass, const KernelSpec& spec, int threads)
      : pass_(pass),
        accumulate_(spec.accumulate),
        window_(Window::of(spec.attributes)),
        images_(x_shape(pass, spec)[0]),
        groups_(spec.attributes.integer("groups")),
        sheet_(sheet_for(x_shape(pass, spec), y_shape(pass, spec))),
        x_{{{window_.stride, window_.stride, window_.padding}, x_shape(pass, spec), sheet_},
           x_shape(pass, spec)[1] / groups_},
        y_{{{}, y_shape(pass, spec), sheet_}, y_shape(pass, spec)[1] / groups_},
        team_(threads, 1) {
    halo_ = distance(taps() - 1);
    places_ = (pass == Pass::kBackward ? sheet_ : y_shape(pass, spec))[2] * sheet_[3];
    if (!fit(spec.workspace)) return;
    const int64_t cost = images_ * groups_ * places_ * x_.channels * y_.channels * taps() / 8;
    team_ = Team(threads, cost, spec.workspace / share_bytes());
    tile_groups_ = std::min(tile_groups_, ceil_div(groups_, team_.workers()));
    list_taps();
  }

  bool fits() const { return tile_groups_ > 0; }

  // A task owns some groups: of one image or, for the weight, of all.
  void operator()(const KernelArgs& args) const {
    const int64_t steps = ceil_div(groups_, tile_groups_);
    const bool to_weight = pass_ == Pass::kWeightBackward;
    team_.share(to_weight ? steps : images_ * steps, [&](int64_t task, int worker) {
      auto* const x = reinterpret_cast<float*>(args.workspace + worker * share_bytes());
      float* const y = x + tile_groups_ * x_.group_floats();
      const Range groups = Range{0, groups_}.piece(task % steps, tile_groups_);
      const Range images = to_weight ? Range{0, images_} : Range{task / steps, task / steps + 1};
      if (to_weight && !accumulate_) {
        std::fill_n(args.output<float>(0) + groups.begin * group_weights(),
                    groups.size() * group_weights(), 0);
      }
      for (int64_t image = images.begin; image < images.end; ++image) {
        for_each_piece({0, places_}, tile_places_, [&](Range places) {
          const Tile tile = {image, groups, places};
          if (pass_ == Pass::kForward) forward(args, tile, x, y);
          if (pass_ == Pass::kBackward) backward(args, tile, x, y);
          if (to_weight) weight_backward(args, tile, x, y);
        });
      }
    });
  }

 private:
  int64_t taps() const { return window_.size[0] * window_.size[1]; }
  int64_t phases() const { return x_.sliding.taps(); }
  int64_t group_weights() const { return y_.channels * x_.channels * taps(); }
  Bytes share_bytes() const {
    return tile_groups_ * (x_.group_floats() + y_.group_floats()) * Bytes{sizeof(float)};
  }

  // As the shape of an image: large enough for all that the windows meet, and for all of x.
  Extents sheet_for(const Extents& x, const Extents& y) const {
    const auto side = [&](size_t axis) {
      return std::max(y[2 + axis] + (window_.reach(axis) - 1) / window_.stride[axis],
                      ceil_div(x[2 + axis] + window_.padding[axis], window_.stride[axis]));
    };
    return {1, 1, side(0), side(1)};
  }

  // The sheet of x that a tap meets, and how far past the place of y.
  Window::Pair shift(int64_t tap) const {
    return {tap / window_.size[1] * window_.dilation[0],
            tap % window_.size[1] * window_.dilation[1]};
  }
  int64_t phase(int64_t tap) const {
    const auto [down, across] = shift(tap);
    return down % window_.stride[0] * window_.stride[1] + across % window_.stride[1];
  }
  int64_t distance(int64_t tap) const {
    const auto [down, across] = shift(tap);
    return down / window_.stride[0] * sheet_[3] + across / window_.stride[1];
  }

  // Chooses the tile. One that is not several halos long would move most pixels many times.
  bool fit(Bytes workspace) {
    const int64_t wanted = std::max(kTileFloats / (x_.channels * phases()), 4 * halo_ + kRunSlack);
    for (int64_t pieces = ceil_div(places_, wanted);; pieces *= 2) {
      tile_places_ = round_up(ceil_div(places_, pieces), kRunSlack);
      x_.length = y_.length = round_up(tile_places_ + halo_, kRunSlack) + kRunSlack;
      tile_groups_ = 1;
      const int64_t most = workspace / share_bytes();
      tile_groups_ =
          std::min(most, std::clamp<int64_t>(kTileFloats / x_.group_floats(), 1, kMostTileGroups));
      if (fits() || tile_places_ <= std::max(halo_, kRunSlack)) return fits();
    }
  }

  // Offsets count from a group's first sheet. Going forward, all of a group's outputs have the same
  // list. Going back, all of its inputs have the same for each phase.
  void list_taps() {
    const bool backward = pass_ == Pass::kBackward;
    taps_.resize(backward ? phases() : 1);
    for (int64_t channel = 0; channel < (backward ? y_ : x_).channels; ++channel) {
      for (int64_t tap = 0; tap < taps(); ++tap) {
        if (backward) {
          taps_[phase(tap)].push_back(
              {channel * y_.length + halo_ - distance(tap), channel * x_.channels * taps() + tap});
        } else {
          taps_[0].push_back({(channel * phases() + phase(tap)) * x_.length + distance(tap),
                              channel * taps() + tap});
        }
      }
    }
  }

  // Calls move(planes, their sheets, how many, run) for the tile's part of an image. The buffer
  // starts at the tile's first place, which may be negative.
  template <class Image, class Move>
  void for_each_run(const Sheets& s, Image* image, const Tile& tile, float* buffer,
                    Move move) const {
    const Rows<Image> planes = Rows<Image>{image, s.sliding.pixels()}.from(
        (tile.image * groups_ + tile.groups.begin) * s.channels);
    const Range places = {std::max<int64_t>(tile.places.begin, 0), tile.places.end};
    for (int64_t phase = 0; phase < s.sliding.taps(); ++phase) {
      const Rows<float> sheets = {buffer + phase * s.length + places.begin - tile.places.begin,
                                  s.sliding.taps() * s.length};
      s.sliding.for_each_run(phase, places, [&](Run run) {
        move(planes, sheets, tile.groups.size() * s.channels, run);
      });
    }
  }

  void read(const Sheets& s, const float* image, Tile tile, Range places, float* buffer) const {
    tile.places = places;
    std::fill_n(buffer, tile.groups.size() * s.group_floats(), 0);
    for_each_run(s, image, tile, buffer,
                 [&](Rows<const float> planes, Rows<float> sheets, int64_t count, Run run) {
                   simd_->gather_run(sheets, planes, count, run);
                 });
  }

  void read_x(const float* image, const Tile& tile, float* buffer) const {
    read(x_, image, tile, {tile.places.begin, tile.places.end + halo_}, buffer);
  }

  // Calls visit(its group's sheets of x, its sheet of y, its first weight) for each output.
  template <class Visit>
  void for_each_output(const Tile& tile, const float* x, float* y, Visit visit) const {
    for (int64_t group = 0; group < tile.groups.size(); ++group) {
      for (int64_t output = group * y_.channels; output < (group + 1) * y_.channels; ++output) {
        visit(x + group * x_.group_floats(), y + output * y_.length,
              tile.groups.begin * group_weights() + output * x_.channels * taps());
      }
    }
  }

  void forward(const KernelArgs& args, const Tile& tile, float* x, float* y) const {
    read_x(args.input<float>(0), tile, x);
    for_each_output(tile, x, y, [&](const float* inputs, float* output, int64_t weight) {
      simd_->filter(output, inputs, tile.places.size(), args.input<float>(1) + weight, taps_[0]);
    });
    for_each_run(y_, args.output<float>(0), tile, y, simd_->scatter_run);
  }

  void backward(const KernelArgs& args, const Tile& tile, float* dx, float* dy) const {
    read(y_, args.input<float>(0), tile, {tile.places.begin - halo_, tile.places.end}, dy);
    float* sheet = dx;
    for (int64_t group = 0; group < tile.groups.size(); ++group) {
      const float* weights = args.input<float>(1) + (tile.groups.begin + group) * group_weights();
      for (int64_t channel = 0; channel < x_.channels; ++channel) {
        for (const std::vector<Tap>& of_phase : taps_) {
          simd_->filter(sheet, dy + group * y_.group_floats(), tile.places.size(),
                        weights + channel * taps(), of_phase);
          sheet += x_.length;
        }
      }
    }
    for_each_run(x_, args.output<float>(0), tile, dx, simd_->scatter_run);
  }

  void weight_backward(const KernelArgs& args, const Tile& tile, float* x, float* dy) const {
    read(y_, args.input<float>(0), tile, tile.places, dy);
    read_x(args.input<float>(1), tile, x);
    for_each_output(tile, x, dy, [&](const float* inputs, const float* output, int64_t weight) {
      simd_->correlate(args.output<float>(0) + weight, output, inputs, tile.places.size(),
                       taps_[0]);
    });
  }

  Pass pass_;
  bool accumulate_;
  Window window_;
  int64_t images_, groups_;
  Extents sheet_;
  Sheets x_, y_;
  Team team_;
  int64_t halo_ = 0;    // The longest distance of a tap.
  int64_t places_ = 0;  // Of a sheet, that the result needs.
  int64_t tile_places_ = 0, tile_groups_ = 0;
  std::vector<std::vector<Tap>> taps_;
  const Routines* simd_ = &routines();
};

}  // namespace

const Extents& x_shape(Pass pass, const KernelSpec& spec) {
  if (pass == Pass::kBackward) return spec.outputs[0].shape;
  return spec.inputs[pass == Pass::kForward ? 0 : 1].shape;
}

const Extents& y_shape(Pass pass, const KernelSpec& spec) {
  return (pass == Pass::kForward ? spec.outputs : spec.inputs)[0].shape;
}

Kernel make_depthwise(Pass pass, const KernelSpec& spec, int threads) {
  const Window window = Window::of(spec.attributes);
  const int64_t groups = spec.attributes.integer("groups");
  const int64_t pairs = x_shape(pass, spec)[1] / groups * (y_shape(pass, spec)[1] / groups);
  // A stride that skips pixels would fill sheets that no tap meets.
  const bool skips = window.stride[0] > window.reach(0) || window.stride[1] > window.reach(1);
  if (groups == 1 || pairs > kMostPairs || skips) return {};
  const Depthwise kernel(pass, spec, threads);
  return kernel.fits() ? kernel : Kernel();
}

}  // namespace pipefit::cpu
