#include "ir/ops/grid_sample.h"

#include "kernels/reference/families.h"
#include "kernels/reference/window.h"

namespace pipefit::reference {
namespace {

constexpr int64_t kOutside = -1;

// One term of y[at.y] += at.weight * x[at.x], for point number `point` of the grid.
struct Term {
  int64_t x, y, point;
  double weight;
  double by_across, by_down;  // The weight's derivatives.

  double value(const Input& images) const { return x == kOutside ? 0 : images[x]; }
};

Neighbours<double> neighbours(const Operands& o, const SampleAxis& axis, double coordinate) {
  if (o.spec.outputs[0].dtype == DType::kFloat64) return axis.at(coordinate);
  const Neighbours<float> narrow = axis.at(static_cast<float>(coordinate));
  return {narrow.start, narrow.fraction, narrow.slope};
}

// The grid is the last input of all three ops.
template <class Visit>
void for_each_term(const Operands& o, const Extents& x, Visit visit) {
  const Input grid = o.input(o.spec.inputs.size() - 1);
  const auto [down, across] = sample_axes(o.spec.attributes, x);
  const int64_t points = grid.shape()[1] * grid.shape()[2];
  for (int64_t at = 0; at < x[0] * x[1] * points; ++at) {
    const int64_t plane = at / points, point = plane / x[1] * points + at % points;
    const Neighbours<double> columns = neighbours(o, across, grid[2 * point]);
    const Neighbours<double> rows = neighbours(o, down, grid[2 * point + 1]);
    for (int i = 0; i < down.taps(); ++i) {
      for (int j = 0; j < across.taps(); ++j) {
        const int64_t row = rows.start + i, column = columns.start + j;
        const bool inside = down.contains(row) && across.contains(column);
        visit(Term{.x = inside ? (plane * x[2] + row) * x[3] + column : kOutside,
                   .y = at,
                   .point = point,
                   .weight = rows.weight(i, down.order) * columns.weight(j, across.order),
                   .by_across = rows.weight(i, down.order) * columns.weight(j, across.order + 1),
                   .by_down = rows.weight(i, down.order + 1) * columns.weight(j, across.order)});
      }
    }
  }
}

void grid_sample(const Operands& o) {
  const Input x = o.input(0);
  Sums y(o);
  for_each_term(o, x.shape(), [&](const Term& at) { y[at.y] += at.weight * at.value(x); });
  y.store();
}

void grid_sample_backward(const Operands& o) {
  const Input dy = o.input(0);
  Sums dx(o);
  for_each_term(o, o.spec.outputs[0].shape, [&](const Term& at) {
    if (at.x != kOutside) dx[at.x] += at.weight * dy[at.y];
  });
  dx.store();
}

void grid_sample_grid_backward(const Operands& o) {
  const Input dy = o.input(0), x = o.input(1);
  Sums dgrid(o);
  for_each_term(o, x.shape(), [&](const Term& at) {
    dgrid[2 * at.point] += dy[at.y] * at.by_across * at.value(x);
    dgrid[2 * at.point + 1] += dy[at.y] * at.by_down * at.value(x);
  });
  dgrid.store();
}

}  // namespace

std::vector<Loop> grid_sample_loops() {
  return {{"grid_sample", grid_sample},
          {"grid_sample_backward", grid_sample_backward},
          {"grid_sample_grid_backward", grid_sample_grid_backward}};
}

}  // namespace pipefit::reference
