#include "ir/ops/resize.h"

#include "kernels/reference/families.h"
#include "kernels/reference/window.h"

namespace pipefit::reference {
namespace {

// Calls visit(index in x, index in y, weight) for each term of y.
template <class Real, class Visit>
void for_each_term_in(const Operands& o, const Extents& x, Visit visit) {
  const auto [down, across] = resize_axes<Real>(o.spec.attributes, x);
  const int64_t positions = down.positions * across.positions;
  for (int64_t at = 0; at < x[0] * x[1] * positions; ++at) {
    const Footprint<Real> rows = down.at(at % positions / across.positions);
    const Footprint<Real> columns = across.at(at % across.positions);
    for (int64_t i = 0; i < rows.taps; ++i) {
      const int64_t row = at / positions * x[2] + down.pixel(rows, i);
      for (int64_t j = 0; j < columns.taps; ++j) {
        visit(row * x[3] + across.pixel(columns, j), at,
              double{down.weight(rows, i)} * across.weight(columns, j));
      }
    }
  }
}

template <class Visit>
void for_each_term(const Operands& o, const Extents& x, Visit visit) {
  if (o.spec.outputs[0].dtype == DType::kFloat32) return for_each_term_in<float>(o, x, visit);
  for_each_term_in<double>(o, x, visit);
}

void resize(const Operands& o) {
  const Input x = o.input(0);
  Sums y(o);
  for_each_term(o, x.shape(),
                [&](int64_t pixel, int64_t at, double weight) { y[at] += weight * x[pixel]; });
  y.store();
}

void resize_backward(const Operands& o) {
  const Input dy = o.input(0);
  Sums dx(o);
  for_each_term(o, o.spec.outputs[0].shape,
                [&](int64_t pixel, int64_t at, double weight) { dx[pixel] += weight * dy[at]; });
  dx.store();
}

}  // namespace

std::vector<Loop> resize_loops() {
  return {{"resize", resize}, {"resize_backward", resize_backward}};
}

}  // namespace pipefit::reference
