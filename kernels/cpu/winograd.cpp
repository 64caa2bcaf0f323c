// The tiles are taken a band at a time, and the channels a block at a time, so that the terms stay
// in the cache. The gradient of x is the convolution of dy with the weights turned round, whose
// terms are the same in another order.

#include "kernels/cpu/winograd.h"

#include <array>
#include <utility>

#include "ir/ops/window.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/winograd.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kLeastChannels = 16, kLeastTiles = 32;
constexpr int64_t kBandTiles = 96;
constexpr int64_t kBlockWindows = 32768;  // Their terms take 2 MiB.
constexpr int64_t kBlockGrain = 64, kWidestBlock = 256;
constexpr int64_t kGemmFloats = 65536, kFloatAlignment = 64;

// A batch of images, and how the tiles lie on it.
struct Images {
  int64_t channels, height, width;
  Window::Pair padding{};

  explicit Images(const Extents& shape) : channels(shape[1]), height(shape[2]), width(shape[3]) {}
  int64_t offset(int64_t image, int64_t channel) const {
    return (image * channels + channel) * height * width;
  }
};

// A place in a worker's share of the workspace.
struct Area {
  int64_t offset = 0, term_stride = 0, row_stride = 0;

  Terms in(float* share) const { return {share + offset, term_stride, row_stride}; }
};

class Winograd {
 public:
  Winograd(Pass pass, const KernelSpec& spec, const Window& window, const Team& team)
      : pass_(pass),
        accumulate_(spec.accumulate),
        source_(pass == Pass::kBackward ? y_shape(pass, spec) : x_shape(pass, spec)),
        target_(pass == Pass::kBackward ? x_shape(pass, spec) : y_shape(pass, spec)),
        down_(ceil_div(target_.height, 2)),
        across_(ceil_div(target_.width, 2)),
        rows_(x_shape(pass, spec)[0] * down_),
        band_(ceil_div(rows_, ceil_div(rows_, std::max<int64_t>(kBandTiles / across_, 1)))),
        source_block_(source_.channels),
        team_(team) {
    for (const size_t axis : {0, 1})
      source_.padding[axis] =
          pass == Pass::kBackward ? 2 - window.padding[axis] : window.padding[axis];
    if (pass == Pass::kWeightBackward) source_block_ = std::min(source_block_, kWidestBlock);
    const int64_t widest = std::clamp(kBlockWindows / source_block_ / kBlockGrain * kBlockGrain,
                                      kBlockGrain, kWidestBlock);
    target_block_ = std::min(target_.channels, widest);
    while (tasks() % team.workers() != 0 && tasks() < 4 * int64_t{team.workers()} && cut_finer()) {
    }
    lay_out();
  }

  bool pays() const { return rows_ * across_ >= kLeastTiles; }
  Bytes workspace_bytes() const { return share_ * team_.workers() * Bytes{sizeof(float)}; }

  void operator()(const KernelArgs& args) const {
    team_.run([&](int worker) {
      float* const share = reinterpret_cast<float*>(args.workspace) + worker * share_;
      const Range mine = {tasks() * worker / team_.workers(),
                          tasks() * (worker + 1) / team_.workers()};
      if (pass_ != Pass::kWeightBackward) return to_images(args, mine, share);
      for (int64_t task = mine.begin; task < mine.end; ++task) to_weights(args, task, share);
    });
  }

 private:
  int64_t bands() const { return ceil_div(rows_, band_); }
  // A task has one block of the target's channels, and one of these.
  int64_t parts() const {
    return pass_ == Pass::kWeightBackward ? ceil_div(source_.channels, source_block_) : bands();
  }
  int64_t tasks() const { return ceil_div(target_.channels, target_block_) * parts(); }

  bool cut_finer() {
    const bool cuts_source = pass_ == Pass::kWeightBackward && source_block_ >= target_block_;
    int64_t& block = cuts_source ? source_block_ : target_block_;
    if (block <= kLeastChannels) return false;
    block = round_up(ceil_div(block, 2), kTermGrain);
    return true;
  }

  void lay_out() {
    const auto take = [&](int64_t floats) {
      return std::exchange(share_, share_ + round_up(floats, kFloatAlignment));
    };
    // Terms that lie a power of two apart would evict each other from the nearest cache.
    const auto area = [&](int64_t rows, int64_t columns) {
      const int64_t row_stride = round_up(columns, kTermGrain);
      const int64_t term_stride = (rows * row_stride) | kTermGrain;
      return Area{take(kTerms * term_stride), term_stride, row_stride};
    };
    take(kGemmFloats);
    weights_ = area(source_block_, target_block_);
    sources_ = area(band_ * across_, source_block_);
    targets_ = area(band_ * across_, target_block_);
    scratch_ = take(
        TileRows{.width = std::max(source_.width, target_.width), .down = std::min(band_, down_)}
            .scratch_floats());
  }

  // Calls visit(offset of the planes, their tiles, number of the first of those in the band).
  template <class Visit>
  void for_each_image(const Images& images, Range channels, Range band, Visit visit) const {
    for (int64_t row = band.begin, count = 0; row < band.end; row += count) {
      count = std::min(band.end - row, down_ - row % down_);
      visit(images.offset(row / down_, channels.begin),
            TileRows{channels.size(), images.height, images.width,
                     2 * (row % down_) - images.padding[0], -images.padding[1], count, across_},
            (row - band.begin) * across_);
    }
  }

  void read_sources(const float* images, Range channels, Range band, float* share) const {
    for_each_image(source_, channels, band, [&](int64_t offset, TileRows tiles, int64_t first) {
      simd_->from_inputs(sources_.in(share).from(first), images + offset, tiles, share + scratch_);
    });
  }

  void multiply(const GemmShape& shape, const float* a, const float* b, float* c,
                float* share) const {
    gemm_(shape, {a, b, nullptr, c, std::as_writable_bytes(std::span(share, kGemmFloats))});
  }

  int weight_term(int term) const {
    constexpr std::array kTurned = {3, 1, 2, 0};
    return pass_ == Pass::kBackward ? 4 * kTurned[term / 4] + kTurned[term % 4] : term;
  }

  Windows windows(int64_t sources, int64_t targets) const {
    if (pass_ == Pass::kBackward) return {sources, targets, target_.channels * kTaps, kTaps};
    return {sources, targets, kTaps, source_.channels * kTaps};
  }

  void to_images(const KernelArgs& args, Range tasks, float* share) const {
    const Terms weights = weights_.in(share), sources = sources_.in(share),
                targets = targets_.in(share);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const Range block = Range{0, target_.channels}.piece(task / bands(), target_block_);
      const Range band = Range{0, rows_}.piece(task % bands(), band_);
      if (task == tasks.begin || band.begin == 0) {
        const Windows w = windows(source_.channels, block.size());
        simd_->from_weights(weights, args.input<float>(1) + block.begin * w.column_stride, w);
      }
      if (task == tasks.begin || bands() > 1)
        read_sources(args.input<float>(0), {0, source_.channels}, band, share);
      const GemmShape shape = {band.size() * across_,
                               block.size(),
                               source_.channels,
                               {sources.row_stride, 1},
                               {weights.row_stride, 1},
                               {targets.row_stride, 1},
                               false,
                               false};
      for (int term = 0; term < kTerms; ++term)
        multiply(shape, sources.at(term), weights.at(weight_term(term)), targets.at(term), share);
      for_each_image(target_, block, band, [&](int64_t offset, TileRows tiles, int64_t first) {
        simd_->to_outputs(args.output<float>(0) + offset, targets.from(first), tiles,
                          share + scratch_);
      });
    }
  }

  void to_weights(const KernelArgs& args, int64_t task, float* share) const {
    const Terms weights = weights_.in(share), sources = sources_.in(share),
                targets = targets_.in(share);
    const Range outputs = Range{0, target_.channels}.piece(task / parts(), target_block_);
    const Range channels = Range{0, source_.channels}.piece(task % parts(), source_block_);
    for_each_piece({0, rows_}, band_, [&](Range band) {
      read_sources(args.input<float>(1), channels, band, share);
      for_each_image(target_, outputs, band, [&](int64_t offset, TileRows tiles, int64_t first) {
        simd_->from_gradients(targets.from(first), args.input<float>(0) + offset, tiles,
                              share + scratch_);
      });
      const GemmShape shape = {channels.size(),
                               outputs.size(),
                               band.size() * across_,
                               {1, sources.row_stride},
                               {targets.row_stride, 1},
                               {weights.row_stride, 1},
                               false,
                               band.begin > 0};
      for (int term = 0; term < kTerms; ++term)
        multiply(shape, sources.at(term), targets.at(term), weights.at(term), share);
    });
    const Windows w = windows(channels.size(), outputs.size());
    simd_->to_weights(
        args.output<float>(0) + outputs.begin * w.column_stride + channels.begin * kTaps, weights,
        w, accumulate_);
  }

  const WinogradRoutines* simd_ = &winograd_routines();
  GemmRoutine gemm_ = gemm_routine();
  Pass pass_;
  bool accumulate_;
  Images source_, target_;  // The tiles are 4x4 on the first, and 2x2 on the second.
  int64_t down_, across_;   // The tiles of an image.
  int64_t rows_, band_;     // The rows of tiles in all images, and in a band.
  int64_t source_block_, target_block_ = 0;
  Team team_;
  Area weights_, sources_, targets_;
  int64_t scratch_ = 0, share_ = 0;  // In floats.
};

}  // namespace

Kernel make_winograd(Pass pass, const KernelSpec& spec, int threads) {
  const Window window = Window::of(spec.attributes);
  const Extents &x = x_shape(pass, spec), &y = y_shape(pass, spec);
  const auto is_plain = [&](size_t axis) {
    return window.size[axis] == 3 && window.stride[axis] == 1 && window.dilation[axis] == 1 &&
           window.padding[axis] <= 2 && y[2 + axis] == x[2 + axis] + 2 * window.padding[axis] - 2;
  };
  if (!is_plain(0) || !is_plain(1) || spec.attributes.integer("groups") != 1 ||
      std::min(x[1], y[1]) < kLeastChannels)
    return {};
  const Winograd kernel(pass, spec, window, Team(threads, element_count(y) * x[1] / 8));
  return kernel.pays() && kernel.workspace_bytes() <= spec.workspace ? kernel : Kernel();
}

}  // namespace pipefit::cpu
