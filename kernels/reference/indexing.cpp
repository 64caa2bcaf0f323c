#include <algorithm>
#include <numeric>

#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// Calls `visit` for each element of the index that lies inside an axis of `size`: with its own
// number, and that of the element which it names.
template <class Visit>
void for_indices(const Operands& o, int64_t size, Visit visit) {
  const Input index = o.input(1);
  const auto axis = static_cast<size_t>(o.integer("axis"));
  const int64_t inner = count_between(index.shape(), axis + 1, index.shape().size());
  const int64_t slab = index.shape()[axis] * inner;
  for (int64_t i = 0, count = index.count(); i < count; ++i) {
    const auto place = index.get<int64_t>(i);
    if (place >= 0 && place < size) visit(i, (i / slab * size + place) * inner + i % inner);
  }
}

void clear(const Output& y) {
  for (int64_t i = 0; i < y.count; ++i) y.put(i, 0.0);
}

void gather(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  clear(y);
  with_loop_type(y.dtype, [&]<class T>(T) {
    for_indices(o, x.shape()[o.integer("axis")],
                [&](int64_t i, int64_t named) { y.put(i, x.get<T>(named)); });
  });
}

void scatter_add(const Operands& o) {
  const Input values = o.input(0);
  const Output y = o.output(0);
  clear(y);
  with_loop_type(y.dtype, [&]<class T>(T) {
    for_indices(o, o.integer("size"), [&](int64_t i, int64_t named) {
      y.put(named, plus(load_element<T>(y.dtype, y.data, named), values.get<T>(i)));
    });
  });
}

void cumsum(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  const auto axis = static_cast<size_t>(o.integer("axis"));
  const int64_t size = x.shape()[axis];
  const int64_t inner = count_between(x.shape(), axis + 1, x.shape().size());
  const bool reverse = o.integer("reverse") != 0;
  with_loop_type(y.dtype, [&]<class T>(T) {
    for (int64_t line = 0; line < y.count / size; ++line) {
      T sum = 0;
      for (int64_t j = 0; j < size; ++j) {
        const int64_t at =
            (line / inner * size + (reverse ? size - 1 - j : j)) * inner + line % inner;
        sum = plus(sum, x.get<T>(at));
        y.put(at, sum);
      }
    }
  });
}

void top_k(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  const int64_t size = x.shape().back(), k = o.integer("k");
  const bool largest = o.integer("largest") != 0;
  std::vector<int64_t> places(std::max(size, k));
  with_loop_type(o.spec.inputs[0].dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < y.count / k; ++row) {
      const auto key = [&](int64_t place) {
        const T value = x.get<T>(row * size + place);
        return std::isnan(value) ? std::pair(1, T{}) : std::pair(0, value);
      };
      std::iota(places.begin(), places.end(), 0);
      std::stable_sort(places.begin(), places.begin() + size, [&](int64_t a, int64_t b) {
        return largest ? key(b) < key(a) : key(a) < key(b);
      });
      for (int64_t j = 0; j < k; ++j) y.put(row * k + j, places[j]);
    }
  });
}

}  // namespace

std::vector<Loop> indexing_loops() {
  return {{"gather", gather}, {"scatter_add", scatter_add}, {"cumsum", cumsum}, {"top_k", top_k}};
}

}  // namespace pipefit::reference
