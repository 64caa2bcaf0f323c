#include "ir/ops/pooling.h"

#include "kernels/reference/families.h"
#include "kernels/reference/window.h"

namespace pipefit::reference {
namespace {

struct Pool {
  Window window;
  bool count_padding;
  Extents x, y;

  Pool(const Operands& o, Extents x_shape, Extents y_shape)
      : window(Window::of(o.spec.attributes)),
        count_padding(counts_padding(o.spec.attributes)),
        x(std::move(x_shape)),
        y(std::move(y_shape)) {}

  // What the sum for element `index` of y is divided by.
  double area(int64_t index) const {
    return static_cast<double>(counted_taps(window, count_padding, 0, x[2], index / y[3] % y[2]) *
                               counted_taps(window, count_padding, 1, x[3], index % y[3]));
  }

  // Calls visit(index in x) for the window of element `index` of y.
  template <class Visit>
  void for_each_member(int64_t index, Visit visit) const {
    const int64_t positions = y[2] * y[3], first = index / positions * x[2] * x[3];
    for_each_tap(window, x, y, index % positions,
                 [&](int64_t /*tap*/, int64_t pixel) { visit(first + pixel); });
  }

  // -1 if the window is empty.
  int64_t winner(const Input& values, int64_t index) const {
    int64_t best = -1;
    for_each_member(index, [&](int64_t at) {
      if (best < 0 || (!std::isnan(values[best]) && !(values[at] <= values[best]))) best = at;
    });
    return best;
  }
};

// "max_pool" picks from x itself.
void max_pool_pick(const Operands& o) {
  const Input values = o.input(0), x = o.input(o.spec.inputs.size() - 1);
  const Output y = o.output(0);
  const Pool pool(o, x.shape(), o.spec.outputs[0].shape);
  const double if_empty = o.spec.inputs.size() == 1 ? -kInfinity : 0;
  for (int64_t i = 0; i < y.count; ++i) {
    const int64_t winner = pool.winner(x, i);
    y.put(i, winner < 0 ? if_empty : values[winner]);
  }
}

void max_pool_backward(const Operands& o) {
  const Input dy = o.input(0), x = o.input(1);
  const Pool pool(o, x.shape(), dy.shape());
  Sums dx(o);
  for (int64_t i = 0, count = dy.count(); i < count; ++i) {
    if (const int64_t winner = pool.winner(x, i); winner >= 0) dx[winner] += dy[i];
  }
  dx.store();
}

void avg_pool(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  const Pool pool(o, x.shape(), o.spec.outputs[0].shape);
  for (int64_t i = 0; i < y.count; ++i) {
    double sum = 0;
    pool.for_each_member(i, [&](int64_t at) { sum += x[at]; });
    y.put(i, sum / pool.area(i));
  }
}

void avg_pool_backward(const Operands& o) {
  const Input dy = o.input(0);
  const Pool pool(o, o.spec.outputs[0].shape, dy.shape());
  Sums dx(o);
  for (int64_t i = 0, count = dy.count(); i < count; ++i) {
    pool.for_each_member(i, [&](int64_t at) { dx[at] += dy[i] / pool.area(i); });
  }
  dx.store();
}

}  // namespace

std::vector<Loop> pooling_loops() {
  return {{"max_pool", max_pool_pick},
          {"max_pool_backward", max_pool_backward},
          {"max_pool_pick", max_pool_pick},
          {"avg_pool", avg_pool},
          {"avg_pool_backward", avg_pool_backward}};
}

}  // namespace pipefit::reference
