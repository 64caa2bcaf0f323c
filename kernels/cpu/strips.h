#pragma once

#include <span>

#include "ir/tensor_type.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {

// A dense tensor as [outer, size, inner], for work along the middle axis. A strip is some
// neighbouring lines along it, so that a step of all of them reads adjacent memory.
class Strips {
 public:
  static constexpr int64_t kWidest = 256;

  struct Strip {
    int64_t start;  // The strip's first element.
    int64_t line;   // The number of its first line, among outer * inner.
    int64_t width;
  };

  // The middle axis is made of `axes`.
  Strips(std::span<const int64_t> shape, Range axes, int threads)
      : outer_(element_count(shape.first(axes.begin))),
        size_(element_count(shape.subspan(axes.begin, axes.size()))),
        inner_(element_count(shape.subspan(axes.end))),
        team_(threads, element_count(shape)) {}

  int64_t size() const { return size_; }
  int64_t inner() const { return inner_; }

  template <class Visit>
  void for_each(const Visit& visit) const {
    const int64_t across = ceil_div(inner_, kWidest);
    team_.for_each(outer_ * across, [&](int64_t task) {
      const int64_t outer = task / across;
      const Range columns = Range{0, inner_}.piece(task % across, kWidest);
      visit(Strip{outer * size_ * inner_ + columns.begin, outer * inner_ + columns.begin,
                  columns.size()});
    });
  }

 private:
  int64_t outer_, size_, inner_;
  Team team_;
};

}  // namespace pipefit::cpu
