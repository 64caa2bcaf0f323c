#include "ir/ops/softmax.h"

#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// `row` gets the number of a row's first element, and the width.
template <class Row>
void for_rows(const Operands& o, Row row) {
  const Extents& shape = o.spec.inputs[0].shape;
  for (int64_t i = 0, rows = row_count(shape); i < rows; ++i) row(i * shape.back(), shape.back());
}

template <bool Logarithm>
void softmax(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  const bool safe = is_safe_softmax(o.spec.attributes);
  for_rows(o, [&](int64_t first, int64_t width) {
    const double largest = max_of(width, [&](int64_t j) { return x[first + j]; });
    const auto shifted = [&](int64_t j) { return x[first + j] - largest; };
    const double sum = sum_of(width, [&](int64_t j) { return std::exp(shifted(j)); });
    for (int64_t j = 0; j < width; ++j) {
      if constexpr (Logarithm) {
        y.put(first + j, shifted(j) - std::log(sum));
      } else {
        y.put(first + j, safe && largest == -kInfinity ? 0 : std::exp(shifted(j)) / sum);
      }
    }
  });
}

void softmax_backward(const Operands& o) {
  const Input dy = o.input(0), y = o.input(1);
  const Output dx = o.output(0);
  for_rows(o, [&](int64_t first, int64_t width) {
    const double mean = sum_of(width, [&](int64_t j) { return dy[first + j] * y[first + j]; });
    for (int64_t i = first; i < first + width; ++i) dx.put(i, y[i] * (dy[i] - mean));
  });
}

void log_softmax_backward(const Operands& o) {
  const Input dy = o.input(0), y = o.input(1);
  const Output dx = o.output(0);
  for_rows(o, [&](int64_t first, int64_t width) {
    const double sum = sum_of(width, [&](int64_t j) { return dy[first + j]; });
    for (int64_t i = first; i < first + width; ++i) dx.put(i, dy[i] - std::exp(y[i]) * sum);
  });
}

}  // namespace

std::vector<Loop> softmax_loops() {
  return {{"softmax", softmax<false>},
          {"softmax_backward", softmax_backward},
          {"log_softmax", softmax<true>},
          {"log_softmax_backward", log_softmax_backward}};
}

}  // namespace pipefit::reference
