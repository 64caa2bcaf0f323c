#pragma once

// Which pixels a resize or a grid sample reads along one axis, and with what weights. The
// arithmetic is PyTorch's, in the images' own type `Real`. C++17 and constexpr, for GPU kernels
// too.

#include <cstdint>

namespace pipefit {

// Leaves NaN and infinities as they are.
template <class Real>
constexpr Real floor_of(Real value) {
  constexpr auto kAllWhole = static_cast<Real>(int64_t{1} << 53);
  if (!(value > -kAllWhole && value < kAllWhole)) return value;
  const auto whole = static_cast<Real>(static_cast<int64_t>(value));
  return whole > value ? whole - 1 : whole;
}

enum class ResizeMode { kNearest, kNearestExact, kBilinear, kBicubic, kArea };

// The pixels that one position of a resize's output reads. Each of its taps meets the next pixel,
// but those beyond an edge meet the pixel at that edge.
template <class Real>
struct Footprint {
  int64_t start, taps;
  Real fraction;  // How far the position lies past a pixel; for an area, each tap's weight.
};

// Footprints never move backward as the position grows.
template <class Real>
struct ResizeAxis {
  ResizeMode mode;
  bool align_corners;
  int64_t pixels, positions;
  Real step;  // In pixels, from one position to the next.

  constexpr Footprint<Real> at(int64_t position) const {
    if (mode == ResizeMode::kArea) {
      const int64_t start = position * pixels / positions;
      const int64_t taps = ((position + 1) * pixels - 1) / positions + 1 - start;
      return {start, taps, 1 / static_cast<Real>(taps)};
    }
    if (mode == ResizeMode::kNearest || mode == ResizeMode::kNearestExact) {
      const float place = static_cast<float>(position) + (mode == ResizeMode::kNearest ? 0 : 0.5F);
      return {static_cast<int64_t>(place * static_cast<float>(step)), 1, 0};
    }
    const auto index = static_cast<Real>(position);
    Real place = align_corners ? step * index : step * (index + Real(0.5)) - Real(0.5);
    if (mode == ResizeMode::kBilinear && place < 0) place = 0;
    const auto below = static_cast<int64_t>(floor_of(place));
    const int64_t left = below < pixels ? below : pixels - 1;
    const Real fraction = below < pixels ? place - static_cast<Real>(left) : 1;
    if (mode == ResizeMode::kBilinear) return {left, 2, fraction};
    return {left - 1, 4, fraction};
  }

  constexpr int64_t pixel(const Footprint<Real>& footprint, int64_t tap) const {
    const int64_t place = footprint.start + tap;
    return place < 0 ? 0 : place < pixels ? place : pixels - 1;
  }

  constexpr Real weight(const Footprint<Real>& footprint, int64_t tap) const {
    const Real fraction = footprint.fraction;
    if (mode == ResizeMode::kArea) return fraction;
    if (mode == ResizeMode::kBilinear) return tap == 0 ? 1 - fraction : fraction;
    if (mode != ResizeMode::kBicubic) return 1;
    // Keys' cubic, in factors that do not cancel near its zeros.
    constexpr Real kSharpness = -0.75;
    const Real near = tap < 2 ? fraction : 1 - fraction, far = tap < 2 ? 1 - fraction : fraction;
    if (tap == 0 || tap == 3) return kSharpness * near * far * far;
    return far * (1 + near - (kSharpness + 2) * near * near);
  }
};

enum class SampleMode { kBilinear, kNearest };
enum class SamplePadding { kZeros, kBorder, kReflection };

// The pixels that one coordinate of a grid reads: `start` and, if it is bilinear, the next one.
// Those outside the image are zeros.
template <class Real>
struct Neighbours {
  int64_t start;
  Real fraction;  // Past `start`. NaN if the place is not finite.
  Real slope;     // Pixels for each unit of the coordinate.

  // The weight of tap 0 or 1, differentiated `order` times by the coordinate.
  constexpr Real weight(int tap, int order) const {
    if (order == 0) return tap == 0 ? 1 - fraction : fraction;
    return order > 1 ? 0 : tap == 0 ? -slope : slope;
  }
};

struct SampleAxis {
  SampleMode mode;
  SamplePadding padding;
  bool align_corners;
  int order;  // Of the derivative that is sampled.
  int64_t pixels;

  constexpr int taps() const { return mode == SampleMode::kBilinear ? 2 : 1; }
  constexpr bool contains(int64_t pixel) const { return pixel >= 0 && pixel < pixels; }

  template <class Real>
  constexpr Neighbours<Real> at(Real coordinate) const {
    const auto last = static_cast<Real>(pixels - 1);
    const Real span = align_corners ? last : last + 1, margin = align_corners ? 0 : Real(0.5);
    Real slope = span / 2, inside = (coordinate + 1) * slope;  // From the edge that -1 stands for.
    if (padding == SamplePadding::kReflection && span > 0) {
      if (inside < 0) inside = -inside, slope = -slope;
      inside -= floor_of(inside / (2 * span)) * (2 * span);
      if (inside > span) inside = 2 * span - inside, slope = -slope;
    }
    Real place = inside - margin;
    if (padding != SamplePadding::kZeros && !(place > 0 && place < last)) {
      place = place >= last ? last : 0;
      slope = 0;
    }
    const Real below = floor_of(place), fraction = place - below;
    const int64_t start = below >= -1 && below <= last ? static_cast<int64_t>(below) : -3;
    if (mode == SampleMode::kBilinear) return {start, fraction, slope};
    const bool up = fraction > Real(0.5) || (fraction == Real(0.5) && start % 2 != 0);
    return {start + (up ? 1 : 0), 0, 0};
  }
};

}  // namespace pipefit
