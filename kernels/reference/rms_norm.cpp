#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

void rms_norm(const Operands& o) {
  const Input x = o.input(0), weight = o.input(1);
  const Output y = o.output(0), rstds = o.output(1);
  const int64_t width = x.shape().back();
  const double epsilon = o.real("epsilon");
  for (int64_t row = 0; row < rstds.count; ++row) {
    const int64_t first = row * width;
    const double squares = sum_of(width, [&](int64_t j) { return x[first + j] * x[first + j]; });
    const double rstd = 1 / std::sqrt(squares / width + epsilon);
    for (int64_t j = 0; j < width; ++j) y.put(first + j, x[first + j] * rstd * weight[j]);
    rstds.put(row, rstd);
  }
}

void rms_norm_backward(const Operands& o) {
  const Input dy = o.input(0), x = o.input(1), weight = o.input(2), rstd = o.input(3);
  const Output dx = o.output(0);
  const int64_t width = x.shape().back(), rows = row_count(x.shape());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row * width;
    const auto n = [&](int64_t j) { return x[first + j] * rstd[row]; };
    const auto dn = [&](int64_t j) { return dy[first + j] * weight[j]; };
    const double slope = sum_of(width, [&](int64_t j) { return dn(j) * n(j); }) / width;
    for (int64_t j = 0; j < width; ++j) dx.put(first + j, (dn(j) - n(j) * slope) * rstd[row]);
  }
}

void rms_norm_weight_backward(const Operands& o) {
  const Input dy = o.input(0), x = o.input(1), rstd = o.input(2);
  const Output dweight = o.output(0);
  const int64_t width = dweight.count, rows = row_count(x.shape());
  for (int64_t j = 0; j < width; ++j) {
    const auto term = [&](int64_t row) {
      return dy[row * width + j] * x[row * width + j] * rstd[row];
    };
    dweight.put(j, sum_of(rows, term));
  }
}

}  // namespace

std::vector<Loop> rms_norm_loops() {
  return {{"rms_norm", rms_norm},
          {"rms_norm_backward", rms_norm_backward},
          {"rms_norm_weight_backward", rms_norm_weight_backward}};
}

}  // namespace pipefit::reference
