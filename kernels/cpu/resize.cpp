// A resize and its gradient are both a sparse matrix on each side of a plane. A row of the result
// blends whole rows of the input, and then gathers its elements from that line.

#include "ir/ops/resize.h"

#include <numeric>

#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

struct Term {
  int64_t source;
  float weight;
};

// For each place along an axis of the result, the terms of its sum.
class Terms {
 public:
  Terms(const ResizeAxis<float>& axis, bool backward)
      : sources_(backward ? axis.positions : axis.pixels),
        starts_((backward ? axis.pixels : axis.positions) + 1) {
    const auto for_each_term = [&](auto visit) {
      for (int64_t position = 0; position < axis.positions; ++position) {
        const Footprint<float> footprint = axis.at(position);
        for (int64_t tap = 0; tap < footprint.taps; ++tap) {
          const int64_t pixel = axis.pixel(footprint, tap);
          visit(backward ? pixel : position,
                Term{backward ? position : pixel, axis.weight(footprint, tap)});
        }
      }
    };
    for_each_term([&](int64_t place, Term) { ++starts_[place + 1]; });
    if (std::ranges::count(starts_, starts_[1]) == places()) even_ = starts_[1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    terms_.resize(starts_.back());
    std::vector<int64_t> next = starts_;
    for_each_term([&](int64_t place, Term term) { terms_[next[place]++] = term; });
  }

  int64_t places() const { return std::ssize(starts_) - 1; }
  int64_t sources() const { return sources_; }

  std::span<const Term> operator[](int64_t place) const {
    return {terms_.data() + starts_[place], terms_.data() + starts_[place + 1]};
  }

  // Calls store(place, its sum over the line).
  template <class Store>
  void gather(const float* line, Store store) const {
    if (even_ == 1) return gather_even<1>(line, store);
    if (even_ == 2) return gather_even<2>(line, store);
    if (even_ == 4) return gather_even<4>(line, store);
    for (int64_t place = 0; place < places(); ++place) store(place, sum((*this)[place], line));
  }

 private:
  template <size_t Count>
  static float sum(std::span<const Term, Count> terms, const float* line) {
    float total = 0;
    for (const Term& term : terms) total += term.weight * line[term.source];
    return total;
  }

  template <size_t Count, class Store>
  void gather_even(const float* line, Store store) const {
    for (int64_t place = 0, end = places(); place < end; ++place) {
      store(place, sum(std::span<const Term, Count>(terms_.data() + place * Count, Count), line));
    }
  }

  int64_t sources_;
  int64_t even_ = 0;  // How many terms each place has, if all have as many.
  std::vector<int64_t> starts_;
  std::vector<Term> terms_;
};

// `line` has room for a row of the plane, or is null.
void resize_row(float* result, const float* plane, std::span<const Term> rows, const Terms& across,
                float* line) {
  const int64_t width = across.sources();
  if (line && rows.size() > 1) {
    std::fill_n(line, width, 0);
    for (const auto [row, weight] : rows) {
      for (int64_t i = 0; i < width; ++i) line[i] += weight * plane[row * width + i];
    }
    return across.gather(line, [&](int64_t place, float sum) { result[place] = sum; });
  }
  std::fill_n(result, across.places(), 0);
  for (const Term& row : rows) {
    across.gather(
        plane + row.source * width,
        [result, weight = row.weight](int64_t place, float sum) { result[place] += weight * sum; });
  }
}

template <bool Backward>
Kernel make(const KernelSpec& spec, int threads) {
  const Extents& x = (Backward ? spec.outputs : spec.inputs)[0].shape;
  const auto axes = resize_axes<float>(spec.attributes, x);
  const Terms down(axes[0], Backward), across(axes[1], Backward);
  const int64_t planes = x[0] * x[1], rows = planes * down.places();
  const int64_t share = round_up(across.sources(), kArrayGrain);
  const int64_t lines = spec.workspace / Bytes{sizeof(float)} / share;
  const Team team(threads, 4 * (spec.inputs[0].count() + spec.outputs[0].count()),
                  lines > 0 ? lines : threads);
  return [=](const KernelArgs& args) {
    team.run([&](int worker) {
      float* const line =
          lines > 0 ? reinterpret_cast<float*>(args.workspace) + worker * share : nullptr;
      const Range part = Range{0, rows}.piece(worker, ceil_div(rows, team.workers()));
      for (int64_t row = part.begin; row < part.end; ++row) {
        resize_row(args.output<float>(0) + row * across.places(),
                   args.input<float>(0) + row / down.places() * down.sources() * across.sources(),
                   down[row % down.places()], across, line);
      }
    });
  };
}

}  // namespace

std::vector<TunedOp> resize_ops() {
  return {{"resize", make<false>}, {"resize_backward", make<true>}};
}

}  // namespace pipefit::cpu
