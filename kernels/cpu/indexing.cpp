// Gather, scatter, running sums, argmax and top-k. Sums of int64 wrap around, as those of uint64_t.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/strips.h"

namespace pipefit::cpu {
namespace {

// With the axis taken out of the strides, a walk stays at the start of each line along it.
Extents at_line_starts(Extents strides, int64_t axis) {
  strides[axis] = 0;
  return strides;
}

template <class T>
Kernel gather_of(const KernelSpec& spec, int threads) {
  const TensorSpec &x = spec.inputs[0], &index = spec.inputs[1];
  const int64_t axis = spec.attributes.integer("axis"), stride = x.strides[axis];
  const Range places = {0, x.shape[axis]};
  const Walk walk(index.shape,
                  {dense_strides(index.shape), at_line_starts(x.strides, axis), index.strides},
                  threads);
  return [=](const KernelArgs& args) {
    walk.for_each_run([&](const Walk::Offsets& at, int64_t count) {
      T* y = args.output<T>(0) + at[0];
      const Rows lines{args.input<T>(0) + at[1], walk.step(1)};
      const Rows indices{args.input<int64_t>(1) + at[2], walk.step(2)};
      for (int64_t i = 0; i < count; ++i) {
        const int64_t place = *indices[i];
        y[i] = places.contains(place) ? lines[i][place * stride] : 0;
      }
    });
  };
}

Kernel make_gather(const KernelSpec& spec, int threads) {
  return for_type(spec.outputs[0].dtype, [&]<class T>(T) { return gather_of<T>(spec, threads); });
}

// One thread adds up each line, in order. Lines that are neighbours in memory advance together.
template <class T>
Kernel scatter_add_of(const KernelSpec& spec, int threads) {
  const TensorSpec &values = spec.inputs[0], &index = spec.inputs[1], &y = spec.outputs[0];
  const int64_t axis = spec.attributes.integer("axis"), length = index.shape[axis];
  const Extents strides = dense_strides(y.shape);
  Extents line_shape = y.shape;
  line_shape[axis] = 1;
  const Walk walk(line_shape, {strides, values.strides, index.strides}, threads);
  const Walk::Offsets along = {strides[axis], values.strides[axis], index.strides[axis]};
  return [=, places = Range{0, y.shape[axis]}, total = y.count()](const KernelArgs& args) {
    std::fill_n(args.output<T>(0), total, 0);
    walk.for_each_run([&](const Walk::Offsets& at, int64_t count) {
      const Rows sums{args.output<T>(0) + at[0], walk.step(0)};
      const Rows terms{args.input<T>(0) + at[1], walk.step(1)};
      const Rows indices{args.input<int64_t>(1) + at[2], walk.step(2)};
      for_each_piece({0, count}, walk.step(0) == 1 ? count : 1, [&](Range lines) {
        for (int64_t j = 0; j < length; ++j) {
          for (int64_t i = lines.begin; i < lines.end; ++i) {
            const int64_t place = indices[i][j * along[2]];
            if (places.contains(place)) sums[i][place * along[0]] += terms[i][j * along[1]];
          }
        }
      });
    });
  };
}

Kernel make_scatter_add(const KernelSpec& spec, int threads) {
  return is_float(spec.outputs[0].dtype) ? scatter_add_of<float>(spec, threads)
                                         : scatter_add_of<uint64_t>(spec, threads);
}

template <class T, class Sum>
Kernel cumsum_of(const KernelSpec& spec, int threads) {
  const int64_t axis = spec.attributes.integer("axis");
  const Strips strips(spec.inputs[0].shape, {axis, axis + 1}, threads);
  return [strips, reverse = spec.attributes.flag("reverse")](const KernelArgs& args) {
    strips.for_each([&](Strips::Strip strip) {
      const Rows x{args.input<T>(0) + strip.start, strips.inner()};
      const Rows y{args.output<T>(0) + strip.start, strips.inner()};
      std::array<Sum, Strips::kWidest> sums;
      std::fill_n(sums.data(), strip.width, 0);
      for (int64_t step = 0, size = strips.size(); step < size; ++step) {
        const int64_t j = reverse ? size - 1 - step : step;
        for (int64_t i = 0; i < strip.width; ++i) y[j][i] = static_cast<T>(sums[i] += x[j][i]);
      }
    });
  };
}

Kernel make_cumsum(const KernelSpec& spec, int threads) {
  return is_float(spec.outputs[0].dtype) ? cumsum_of<float, double>(spec, threads)
                                         : cumsum_of<uint64_t, uint64_t>(spec, threads);
}

// Vectors find the largest value, so that the search for its place has nothing to remember.
Kernel argmax_of_rows(const Strips& strips) {
  return [strips, largest_of = routines().max.along](const KernelArgs& args) {
    strips.for_each([&](Strips::Strip row) {
      const float *x = args.input<float>(0) + row.start, *end = x + strips.size();
      const float largest = largest_of(x, strips.size());
      const float* found = std::isnan(largest)
                               ? std::find_if(x, end, [](float value) { return std::isnan(value); })
                               : std::find(x, end, largest);
      args.output<int64_t>(0)[row.line] = found - x;
    });
  };
}

template <class T>
Kernel argmax_of(const Strips& strips) {
  return [strips](const KernelArgs& args) {
    strips.for_each([&](Strips::Strip strip) {
      const Rows x{args.input<T>(0) + strip.start, strips.inner()};
      int64_t* places = args.output<int64_t>(0) + strip.line;
      std::array<T, Strips::kWidest> best;
      std::copy_n(x[0], strip.width, best.data());
      std::fill_n(places, strip.width, 0);
      for (int64_t j = 1; j < strips.size(); ++j) {
        for (int64_t i = 0; i < strip.width; ++i) {
          if (x[j][i] <= best[i] || std::isnan(best[i])) continue;
          best[i] = x[j][i];
          places[i] = j;
        }
      }
    });
  };
}

Kernel make_argmax(const KernelSpec& spec, int threads) {
  const Strips strips(spec.inputs[0].shape,
                      {spec.attributes.integer("begin"), spec.attributes.integer("end")}, threads);
  if (!is_float(spec.inputs[0].dtype)) return argmax_of<int64_t>(strips);
  return strips.inner() == 1 ? argmax_of_rows(strips) : argmax_of<float>(strips);
}

// The output is a heap of the best places so far. O(size log k) for a row.
template <class T>
Kernel top_k_of(const KernelSpec& spec, int threads) {
  const Extents& shape = spec.inputs[0].shape;
  const Strips rows(shape, {std::ssize(shape) - 1, std::ssize(shape)}, threads);
  return [rows, k = spec.attributes.integer("k"),
          largest = spec.attributes.flag("largest")](const KernelArgs& args) {
    rows.for_each([&](Strips::Strip row) {
      const T* x = args.input<T>(0) + row.start;
      const auto is_above = [&](int64_t a, int64_t b) {
        return largest ? x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]))
                       : x[a] < x[b] || (std::isnan(x[b]) && !std::isnan(x[a]));
      };
      const auto comes_first = [&](int64_t a, int64_t b) {
        return a < b ? !is_above(b, a) : is_above(a, b);
      };
      const std::span places(args.output<int64_t>(0) + row.line * k, k);
      std::iota(places.begin(), places.end(), 0);
      std::ranges::partial_sort_copy(std::views::iota(0, static_cast<int>(rows.size())), places,
                                     comes_first);
    });
  };
}

Kernel make_top_k(const KernelSpec& spec, int threads) {
  if (spec.inputs[0].shape.back() > std::numeric_limits<int>::max()) return {};
  return is_float(spec.inputs[0].dtype) ? top_k_of<float>(spec, threads)
                                        : top_k_of<int64_t>(spec, threads);
}

}  // namespace

std::vector<TunedOp> indexing_ops() {
  return {{"gather", make_gather},
          {"scatter_add", make_scatter_add},
          {"cumsum", make_cumsum},
          {"argmax", make_argmax},
          {"top_k", make_top_k}};
}

}  // namespace pipefit::cpu
