#include "ir/ops/matmul.h"

#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

void matmul(const Operands& o) {
  const Input a = o.input(0), b = o.input(1);
  const Output y = o.output(0);
  const int64_t m = a.shape()[a.shape().size() - 2], k = a.shape().back(),
                n = o.spec.outputs[0].shape.back();
  const bool in_panels = o.spec.attributes.has(kPanels);
  const bool has_bias = o.spec.inputs.size() == 3;
  for (int64_t i = 0; i < y.count; ++i) {
    const int64_t matrix = i / n / m, row = i / n % m, column = i % n;
    const int64_t of_b = in_panels ? column / kPanelColumns : matrix,
                  within = column % b.shape().back();
    const double product =
        sum_of(k, [&](int64_t j) { return a(matrix, row, j) * b(of_b, j, within); });
    y.put(i, has_bias ? product + o.input(2)[column] : product);
  }
}

}  // namespace

std::vector<Loop> matmul_loops() { return {{"matmul", matmul}}; }

}  // namespace pipefit::reference
