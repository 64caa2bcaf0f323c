#include "partition/lower/pack.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <tuple>

namespace pipefit {
namespace {

struct Span {
  Bytes begin, end;
};

// Ascending, and none touches another.
using Spans = std::vector<Span>;

void add(Spans& spans, Span span) {
  const auto first = std::ranges::lower_bound(spans, span.begin, {}, &Span::end);
  const auto last = std::ranges::upper_bound(first, spans.end(), span.end, {}, &Span::begin);
  if (first == last) {
    spans.insert(first, span);
    return;
  }
  *first = {std::min(span.begin, first->begin), std::max(span.end, last[-1].end)};
  spans.erase(first + 1, last);
}

// The bytes in use over time, as a segment tree. Neighbours merge, so a question about thousands of
// live buffers is answered with a few spans.
class Occupancy {
 public:
  explicit Occupancy(int duration)
      : leaves_(static_cast<int>(std::bit_ceil<unsigned>(duration))),
        always_(size_t{2} * leaves_),
        ever_(size_t{2} * leaves_) {}

  void occupy(const Interval& time, Span bytes) {
    visit(time, 1, 0, leaves_, [&](size_t node, bool covered) {
      add(ever_[node], bytes);
      if (covered) add(always_[node], bytes);
    });
  }

  // By their starts. They may overlap.
  std::vector<Span> during(const Interval& time) const {
    std::vector<Span> spans, merged;
    visit(time, 1, 0, leaves_, [&](size_t node, bool covered) {
      const Spans& more = covered ? ever_[node] : always_[node];
      if (more.empty()) return;
      merged.resize(spans.size() + more.size());
      std::ranges::merge(spans, more, merged.begin(), {}, &Span::begin, &Span::begin);
      spans.swap(merged);
    });
    return spans;
  }

 private:
  // Each node whose times [begin, end) meet the interval, down to those that it covers.
  template <class Visit>
  static void visit(const Interval& time, size_t node, int begin, int end, const Visit& action) {
    if (end <= time.first || time.last < begin) return;
    const bool covered = time.first <= begin && end - 1 <= time.last;
    action(node, covered);
    if (covered) return;
    visit(time, 2 * node, begin, (begin + end) / 2, action);
    visit(time, 2 * node + 1, (begin + end) / 2, end, action);
  }

  int leaves_;
  // For each node: what the intervals that end their descent there use, and what all that reach it.
  std::vector<Spans> always_, ever_;
};

Bytes tightest_gap(const std::vector<Span>& used, const Interval& interval, Bytes slot) {
  constexpr Bytes kEndless = std::numeric_limits<Bytes>::max();
  Bytes best = 0;
  Bytes best_size = kEndless;
  bool found = false;
  const auto consider = [&](Bytes begin, Bytes end) {
    if (end - begin < interval.size || (found && end - begin >= best_size)) return;
    best = begin;
    best_size = end - begin;
    found = true;
  };
  const auto consider_both_sides = [&](Bytes begin, Bytes end) {
    consider(begin, std::min(end, slot));
    consider(std::max(begin, slot), end);
  };
  Bytes free_from = 0;
  for (const Span& other : used) {
    consider_both_sides(free_from, other.begin);
    free_from = std::max(free_from, other.end);
  }
  consider_both_sides(free_from, kEndless);
  return best;
}

}  // namespace

Packing pack_intervals(std::span<const Interval> intervals) {
  std::vector<size_t> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return std::tuple(intervals[i].kept, intervals[i].size, intervals[i].last - intervals[i].first);
  });

  Packing packing{.offsets = std::vector<Bytes>(intervals.size())};
  int duration = 1;
  for (const Interval& interval : intervals) duration = std::max(duration, interval.last + 1);
  Occupancy occupancy(duration);
  for (const size_t i : order) {
    const Interval& interval = intervals[i];
    if (interval.size == 0) continue;
    const Bytes begin =
        tightest_gap(occupancy.during(interval), interval, interval.kept ? 0 : packing.slot);
    packing.offsets[i] = begin;
    packing.end = std::max(packing.end, begin + interval.size);
    if (interval.kept) packing.slot = packing.end;
    occupancy.occupy(interval, {begin, begin + interval.size});
  }
  return packing;
}

}  // namespace pipefit
