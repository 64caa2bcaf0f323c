#include <algorithm>

#include "kernels/reference/families.h"
#include "kernels/reference/window.h"

namespace pipefit::reference {
namespace {

// The indices of one term of y[at.y] += x[at.x] * weight[at.weight].
struct Term {
  int64_t x, weight, y;
};

template <class Visit>
void for_each_term(const Operands& o, const Extents& x, const Extents& weight, const Extents& y,
                   Visit visit) {
  const Window window = Window::of(o.spec.attributes);
  const int64_t channels = weight[1], outputs = y[1] / o.integer("groups");
  const int64_t pixels = x[2] * x[3], positions = y[2] * y[3], taps = weight[2] * weight[3];
  std::vector<Term> within_planes;
  for (int64_t position = 0; position < positions; ++position) {
    for_each_tap(window, x, y, position, [&](int64_t tap, int64_t pixel) {
      within_planes.push_back({.x = pixel, .weight = tap, .y = position});
    });
  }
  // Consecutive terms of one tap go to different outputs, so they need not wait for each other.
  std::ranges::stable_sort(within_planes, {}, &Term::weight);
  for (int64_t plane = 0; plane < y[0] * y[1]; ++plane) {
    const int64_t example = plane / y[1], output = plane % y[1];
    const int64_t first_plane = example * x[1] + output / outputs * channels;
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const Term& at : within_planes) {
        visit(Term{.x = (first_plane + channel) * pixels + at.x,
                   .weight = (output * channels + channel) * taps + at.weight,
                   .y = plane * positions + at.y});
      }
    }
  }
}

std::vector<double> elements(const Input& input) {
  std::vector<double> all(input.count());
  for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = input[i];
  return all;
}

void conv2d(const Operands& o) {
  const std::vector<double> x = elements(o.input(0)), weight = elements(o.input(1));
  Sums y(o);
  for_each_term(o, o.input(0).shape(), o.input(1).shape(), o.spec.outputs[0].shape,
                [&](Term at) { y[at.y] += x[at.x] * weight[at.weight]; });
  y.store();
}

void conv2d_backward(const Operands& o) {
  const std::vector<double> dy = elements(o.input(0)), weight = elements(o.input(1));
  Sums dx(o);
  for_each_term(o, o.spec.outputs[0].shape, o.input(1).shape(), o.input(0).shape(),
                [&](Term at) { dx[at.x] += dy[at.y] * weight[at.weight]; });
  dx.store();
}

void conv2d_weight_backward(const Operands& o) {
  const std::vector<double> dy = elements(o.input(0)), x = elements(o.input(1));
  Sums dweight(o);
  for_each_term(o, o.input(1).shape(), o.spec.outputs[0].shape, o.input(0).shape(),
                [&](Term at) { dweight[at.weight] += dy[at.y] * x[at.x]; });
  dweight.store();
}

}  // namespace

std::vector<Loop> convolution_loops() {
  return {{"conv2d", conv2d},
          {"conv2d_backward", conv2d_backward},
          {"conv2d_weight_backward", conv2d_weight_backward}};
}

}  // namespace pipefit::reference
