#include "ir/ops/matmul.h"

#include <algorithm>

#include "ir/ops/families.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

// Whether elements along `inner` are adjacent, and the runs do not repeat along `outer`.
bool has_runs(const Value& x, size_t inner, size_t outer) {
  return (x.type.shape[inner] == 1 || x.layout.strides[inner] == 1) &&
         (x.type.shape[outer] == 1 || x.layout.strides[outer] != 0);
}

bool is_row_major(const Value& x) {
  return has_runs(x, x.type.shape.size() - 1, x.type.shape.size() - 2);
}

bool blas_layout(const Value& x, const Attributes&) {
  const size_t rank = x.type.shape.size();
  return x.is_dense() || (rank >= 2 && (is_row_major(x) || has_runs(x, rank - 2, rank - 1)));
}

Shape without_panels(const Shape& b) {
  require(b.size() == 3 && b[2] == kPanelColumns, "the second factor is not in panels");
  return {b[1], b[0] * kPanelColumns};
}

Types infer_matmul(const Signature& s) {
  const Shape& a = s.inputs[0].shape;
  const Shape b = s.attributes.has(kPanels) ? without_panels(s.inputs[1].shape) : s.inputs[1].shape;
  const DType dtype = s.inputs[0].dtype;
  require(is_float(dtype) && s.inputs[1].dtype == dtype, "the inputs must be of one float type");
  require(a.size() == b.size() && (a.size() == 2 || (a.size() == 3 && a[0] == b[0])),
          "the inputs must be matrices, or equally many matrices");
  require(a.back() == b[b.size() - 2], "the inner sizes differ");
  const DType sums = is_half(dtype) ? DType::kFloat32 : dtype;
  require(s.inputs.size() == 2 || s.inputs[2] == TensorType{sums, {b.back()}},
          "the bias must have one element for each column");
  Shape shape = a;
  shape.back() = b.back();
  return {{is_half(dtype) && s.attributes.has("dtype") ? dtype : sums, shape}};
}

bool along_inner_axis(const Signature& s, InputAxis at) {
  const auto rank = std::ssize(s.inputs[at.input].shape);
  return (at.input == 0 && at.axis == rank - 1) || (at.input == 1 && at.axis == rank - 2);
}

// left x right, stored in the order of `like`. The gradient of a transposed weight is then dense
// once transposed back, and the product can add straight into the weight's total.
Tensor product_like(Tensor like, Tensor left, Tensor right) {
  if (is_row_major(like.value())) return matmul(left, right);
  const Tensor first = transpose(right);
  return transpose(matmul(first, transpose(left)));
}

Tensors matmul_gradient(const Backward& b) {
  const Tensor dy = b.gradients[0];
  Tensors gradients = {product_like(b.inputs[0], dy, transpose(b.inputs[1])),
                       product_like(b.inputs[1], transpose(b.inputs[0]), dy)};
  if (b.optional_input(2)) gradients.push_back(sum(dy, 0, dy.rank() - 1));
  return gradients;
}

std::span<const Dim> leading_axes(Tensor x) { return std::span(x.shape()).first(x.axis(-2)); }

Tensor as_matrices(Tensor x) {
  return reshape(x, {element_count(leading_axes(x)), x.size(-2), x.size(-1)});
}

Tensor with_leading_axes_of(Tensor like, Tensor y) {
  Shape shape = like.shape();
  shape.back() = y.size(-1);
  return reshape(y, shape);
}

}  // namespace

std::vector<Op> matmul_ops() {
  return {{.name = "matmul",
           .arity = {2, 3},
           .infer = infer_matmul,
           .accepts = blas_layout,
           .works_along = along_inner_axis,
           .gradient = matmul_gradient,
           .work = [](std::span<const Extents> inputs, const Attributes& attributes) -> Work {
             const int64_t panels = attributes.has(kPanels) ? inputs[1][0] : 1;
             return {.flops = 2.0 * element_count(inputs[0]) * inputs[1].back() * panels};
           },
           .accumulates = true,
           .factors = 2}};
}

Tensor matmul(Tensor a, Tensor b, Tensor bias) {
  // Axes that do not match are left as they are, for the shape rule to refuse.
  if (a.rank() <= 3 || a.rank() != b.rank() ||
      !std::ranges::equal(leading_axes(a), leading_axes(b))) {
    return a.builder().apply_one("matmul", {a, b, bias});
  }
  return with_leading_axes_of(
      a, a.builder().apply_one("matmul", {as_matrices(a), as_matrices(b), bias}));
}

Tensor linear(Tensor x, Tensor weight, Tensor bias) {
  const Tensor rows = as_rows(x);
  return with_leading_axes_of(x, matmul(rows, transpose(weight), bias));
}

}  // namespace pipefit
