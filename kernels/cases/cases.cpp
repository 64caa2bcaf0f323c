#include "kernels/cases/cases.h"

#include <limits>

#include "ir/ops/activation.h"
#include "ir/ops/creation.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "kernels/cases/attention_cases.h"
#include "kernels/cases/fused_cases.h"
#include "kernels/cases/image_cases.h"
#include "kernels/cases/math_cases.h"
#include "kernels/cases/recipes.h"

namespace pipefit {
namespace cases {
namespace {

using Kind = Optimizer::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Enough elements to share among threads, and more than the least workspace holds.
constexpr int64_t kLarge = 150'001;

Tensor add(Tensor a, Tensor b) { return a + b; }
Tensor subtract(Tensor a, Tensor b) { return a - b; }
Tensor multiply(Tensor a, Tensor b) { return a * b; }
Tensor divide(Tensor a, Tensor b) { return a / b; }
Tensor choose(Tensor a, Tensor b) { return where(less(a, b), a, b); }

Recipe cast_to(DType dtype) {
  const Draw wide = [](CaseBuilder& c, const Shape& shape) { return c.uniform(shape, -4, 4); };
  return unary([dtype](Tensor x) { return cast(x, dtype); }, {wide, integers, flags});
}

Tensors fills(CaseBuilder& c) {
  const Dim length = c.symbol("length", 37);
  return {fill(c, {c.dtype(), {length, 3}}, -2.5),
          fill(c, {c.dtype(), {}}, -kInfinity),
          fill(c, {c.dtype(), {kLarge}}, 0),
          fill(c, {DType::kInt64, {5}}, -(0x1p40 + 1)),
          fill(c, {DType::kBool, {9}}, 1),
          iota(c, length * 2),
          iota(c, 1),
          iota(c, kLarge)};
}

Tensors conditions(CaseBuilder& c) {
  Tensors outputs = in_every_layout(c, flags);
  for (Tensor& x : outputs) x = where(x, c.normal(x.shape()), c.normal({}));
  return outputs;
}

Tensors concats(CaseBuilder& c) {
  Tensors outputs;
  for (const auto draw : {normal, integers, flags}) {
    for (const int axis : {0, 1, 2}) {
      Tensors pieces = in_every_layout(c, draw);
      pieces[1] = slice(pieces[1], axis, 1, 0);
      pieces[2] = slice(pieces[2], axis, 1, 1);
      outputs.push_back(concat(pieces, axis));
    }
  }
  return outputs;
}

Tensors views(CaseBuilder& c) {
  const Dim batch = c.symbol(kBatch, 2);
  const Tensor x = c.normal({batch, 6, 4});
  const Tensors pieces = split(x, 1, {1, 0, 3, 2});
  return {pieces[0], tanh(pieces[3]), reshape(permute(x, {2, 0, 1}), {2, 2, batch * 6}),
          reshape(transpose(x), {batch * 24}),
          broadcast(c.normal({1, 3, 1, 1, 2}), {batch, 4, 3, 2, 5, 2})};
}

Tensors large_elementwise(CaseBuilder& c) {
  const Tensor x = c.normal({301, 499});
  return {gelu(x + c.normal({499})), copy(transpose(x)), concat({x, x}, 1)};
}

// No two axes can be merged.
Tensors many_axes(CaseBuilder& c) {
  const Tensor x = permute(c.normal({5, 2, 3, 2, 2, 3, 2}), {6, 4, 2, 5, 3, 1, 0});
  return {x * c.normal({2, 1, 3, 1, 2, 1, 5})};
}

Tensors shared_matrices(CaseBuilder& c) {
  const Dim batch = c.symbol(kBatch, 3);
  return {matmul(c.normal({batch, 5, 7}), broadcast(c.normal({7, 4}), {batch, 7, 4})),
          matmul(broadcast(c.normal({5, 7}), {batch, 5, 7}), c.normal({batch, 7, 4})),
          matmul(permute(c.normal({5, batch, 7}), {1, 0, 2}), c.normal({batch, 7, 4})),
          matmul(c.normal({batch, 2, 5, 7}), c.normal({batch, 2, 7, 3})),
          matmul(broadcast(c.normal({7}), {5, 7}), c.normal({7, 3}))};
}

// The shape is {m, k, panels}.
Tensor product_with_panels(CaseBuilder& c, const Shape& shape) {
  const Tensor b = c.uniform({shape[2], shape[1], kPanelColumns});
  return c.apply_one("matmul",
                     {c.uniform({shape[0], shape[1]}), b, c.uniform({shape[2] * kPanelColumns})},
                     Attributes().set_dim(kPanels, 1));
}

// The shape is that of the input, with the number of outputs after it.
Tensor linear_layer(CaseBuilder& c, const Shape& shape) {
  const Tensor x = c.normal({shape.begin(), shape.end() - 1});
  return linear(x, c.normal({shape.back(), x.size(-1)}), c.normal({shape.back()}));
}

// The shape is {ids, rows, width}. Ids repeat, and some lie outside the table.
Tensor lookup(CaseBuilder& c, const Shape& shape) {
  return embedding(c.normal({shape[1], shape[2]}),
                   c.integers({1, shape[0]}, -2, shape[1].constant() + 1));
}

Tensors far_ids(CaseBuilder& c) {
  const Tensor ids = cast(c.repeating({5}, {1, 0x1p32, -0x1p32, 0x1p62, -100}), DType::kInt64);
  return {embedding(c.normal({4, 3}), ids), cross_entropy(c.normal({5, 4}), ids)};
}

Recipe layer_norms(std::vector<Shape> shapes, double mean = 0, double deviation = 1) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, const Shape& shape) {
    return layer_norm(c.normal(shape, mean, deviation), c.normal({shape.back()}),
                      c.normal({shape.back()}));
  });
}

// Some targets are ignored.
Recipe losses(std::vector<Shape> shapes, double mean = 0, double deviation = 1) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, const Shape& shape) {
    const Tensor targets =
        c.integers({shape.begin(), shape.end() - 1}, -1, shape.back().constant());
    const Tensor logits = c.normal(shape, mean, deviation);
    return cross_entropy(logits, targets) + counted_targets(logits, targets);
  });
}

// Whole vectors at the start of each row are -inf, and so are whole parts of a long row.
Tensors masked_logits(CaseBuilder& c) {
  std::vector<double> mask(40, -kInfinity);
  mask.resize(50, 0);
  const Tensor rows = c.normal({6, 53}) + c.repeating({53}, mask);
  mask.resize(9001, -kInfinity);
  const Tensor long_row = c.uniform({1, 9001}) + c.repeating({9001}, mask);
  return {cross_entropy(rows, c.integers({6}, 40, 49)),
          cross_entropy(long_row, c.integers({1}, 40, 49))};
}

// As a tile of classes may be.
Tensors wholly_masked_logits(CaseBuilder& c) {
  const auto sums = [&](int64_t classes) {
    const Tensor logits = c.repeating({2, classes}, {-kInfinity});
    return exp(c.apply("cross_entropy", {logits, c.integers({2}, -1, -1)})[1]) + c.normal({2});
  };
  return {sums(3), sums(9001)};
}

// Targets lie before the logits, among them, after them and outside the classes.
Tensors class_windows(CaseBuilder& c) {
  const Tensor logits = c.normal({23, 7}), targets = c.integers({23}, -2, 21);
  const Tensors inputs = {c.normal({23}), logits, targets,
                          reshape(row_log_sum_exp(logits), {23}) + 0.7};
  const auto from = [&](int64_t first) {
    return logits.builder().apply_one("cross_entropy_backward", inputs,
                                      Attributes().set_dim("first", first).set_dim("classes", 19));
  };
  return {from(0), from(5), from(12)};
}

// As in question answering, where each place of the sequence is a class.
Tensors symbolic_classes(CaseBuilder& c) {
  const Tensor logits = c.normal({19, c.symbol("length", 5)}), targets = c.integers({19}, -1, 6);
  return {cross_entropy(logits, targets), counted_targets(logits, targets)};
}

Tensors dropouts(CaseBuilder& c) {
  const Dim batch = c.symbol(kBatch, 3), length = c.symbol("length", 11);
  const auto noise = [&](double rate) {
    Attributes attributes;
    attributes.set_real("rate", rate).set_dim("stream", 2).set_dim("uniform", 1);
    attributes.set_dim("examples", batch).set_dim("inner", 19);
    const Tensor x = c.normal({2, batch, 19});
    return x.builder().apply_one("dropout", {x, c.random_state()}, attributes);
  };
  return {noise(0.5),
          noise(0),
          dropout(c.normal({batch, length, 7}), 0.1),
          dropout(c.normal({length, batch, 5}), 0.5),
          dropout(c.normal({batch * length, 33}), 0.9),
          dropout(c.normal({4, batch}), 0.5),
          dropout(c.normal({131}), 0.3),
          dropout_by_example(c.normal({batch, 37}), c.random_state(), 0, 1),
          dropout(c.uniform({batch, kLarge / 3}), 0.2)};
}

std::vector<OpCase> all() {
  const std::vector<Shape> reduced = {{3, 5, 19}, {1, 1}, {67}, {33, 1, 2}};
  const Extents weights = {1, 7, 64, 1029};
  const std::vector<Shape> factored = {{},         {37},         {1, 1},       {9, 35},
                                       {3, 5, 17}, {7, 5, 1, 1}, {6, 5, 3, 3}, {3, 2, 5, 4}};
  return {
      {"views", views},
      {"fill_and_iota", fills},
      {"concat", concats},
      {"copy", unary(copy, {normal, integers, flags})},
      {"cast_to_float32", cast_to(DType::kFloat32)},
      {"cast_to_float64", cast_to(DType::kFloat64)},
      {"cast_to_int64", cast_to(DType::kInt64)},
      {"cast_to_bool", cast_to(DType::kBool)},
      {"cast_gradient", unary([](Tensor x) { return cast(x, DType::kFloat64); }, {normal})},
      {"scale", unary([](Tensor x) { return scale(x, -1.5, 0.25); }, {normal})},
      {"add", binary(add, {normal, integers})},
      {"sub", binary(subtract, {normal, integers})},
      {"mul", binary(multiply, {normal, integers})},
      {"div", binary(divide, {positive})},
      {"less", binary(less, {normal, integers, flags, extremes})},
      {"equal", binary(equal, {integers, flags, extremes})},
      {"where", binary(choose, {normal, integers, flags})},
      {"where_conditions", conditions},
      {"exp", unary(exp, {normal})},
      {"exp_extremes", unary(exp, {extremes})},
      {"log", unary(log, {positive})},
      {"log_extremes", unary(log, {extremes})},
      {"sqrt", unary(sqrt, {positive})},
      {"sqrt_extremes", unary(sqrt, {extremes})},
      {"tanh", unary(tanh, {normal})},
      {"tanh_extremes", unary(tanh, {extremes})},
      {"erf", unary(erf, {normal})},
      {"erf_extremes", unary(erf, {extremes})},
      {"relu", unary(relu, {normal})},
      {"relu_extremes", unary(relu, {extremes})},
      {"gelu", unary(gelu, {normal})},
      {"gelu_tails",
       at_shapes({{1029}}, [](CaseBuilder& c, const Shape& s) { return gelu(c.normal(s, 0, 6)); })},
      {"elementwise_large", large_elementwise},
      {"elementwise_many_axes", many_axes},
      {"sum", reduction(sum, reduced, normal)},
      {"sum_of_nothing", reduction(sum, {{3, 0, 2}}, normal)},
      {"sum_large", reduction(sum, {{2, kLarge / 2}, {301, 499}}, normal)},
      {"max", reduction(max, reduced, normal)},
      {"max_extremes", reduction(max, {{17, 3, 4}, {3, 0}}, extremes)},
      {"max_large", reduction(max, {{301, 499}}, normal)},
      {"sum_squares", unary(sum_squares, {normal})},
      {"sum_squares_large",
       at_shapes({{7 * kLarge}},
                 [](CaseBuilder& c, const Shape& s) { return sum_squares(c.uniform(s)); })},
      {"matmul", matmul_layouts({}, 13, 17, 19)},
      {"matmul_one_row", matmul_layouts({}, 1, 9, 5)},
      {"matmul_one_column", matmul_layouts({}, 5, 9, 1)},
      {"matmul_outer", matmul_layouts({}, 5, 1, 7)},
      {"matmul_of_nothing", matmul_layouts({}, 3, 0, 4)},
      {"matmul_batched", matmul_layouts({3}, 5, 7, 6)},
      {"matmul_batched_scalars", matmul_layouts({2}, 1, 1, 1)},
      {"matmul_shared", shared_matrices},
      {"matmul_panels", at_shapes({{1, 1, 1}, {13, 17, 3}, {7, 450, 9}}, product_with_panels)},
      {"linear", at_shapes({{2, 3, 8, 5}, {1, 1, 1}, {4, 3}}, linear_layer)},
      {"linear_large", at_shapes({{270, 65, 260}, {9, 2051, 35}}, linear_layer)},
      {"embedding", at_shapes({{40, 7, 19}, {3, 50, 1}, {1, 1, 8}, {0, 4, 3}}, lookup)},
      {"embedding_large", at_shapes({{600, 300, 130}, {40'000, 5, 2}, {9, kLarge, 1}}, lookup)},
      {"embedding_repeats", at_shapes({{400, 30, 35}, {2500, 190, 1}, {17, 1, 2}}, lookup)},
      {"ids_far_out_of_range", far_ids},
      {"layer_norm", layer_norms({{2, 3, 19}, {5, 64}, {3, 1}, {7}, {0, 4}})},
      {"layer_norm_large_mean", layer_norms({{4, 131}}, 3000)},
      {"layer_norm_tiny_variance", layer_norms({{4, 35}}, 0, 3e-3)},
      {"layer_norm_large", layer_norms({{301, 259}, {2, 70'001}})},
      {"cross_entropy", losses({{2, 9, 5}, {7, 64}, {8, 1}, {1, 131}})},
      {"cross_entropy_large_logits", losses({{9, 37}}, 500, 30)},
      {"cross_entropy_masked", masked_logits},
      {"cross_entropy_wholly_masked", wholly_masked_logits},
      {"cross_entropy_windows", class_windows},
      {"cross_entropy_symbolic_classes", symbolic_classes},
      {"cross_entropy_large", losses({{301, 259}, {2, 70'001}})},
      {"dropout", dropouts},
      {"sgd", updates({.kind = Kind::kSgd, .weight_decay = 0.1}, weights)},
      {"sgd_momentum", updates({.kind = Kind::kSgd, .momentum = 0.9}, weights)},
      {"adam", updates({.kind = Kind::kAdam, .weight_decay = 0.1, .epsilon = 0.01}, weights)},
      {"adamw", updates({.kind = Kind::kAdamW, .weight_decay = 0.1}, weights)},
      {"adamw_large", updates({.kind = Kind::kAdamW}, {kLarge})},
      {"adafactor", adafactor_updates(factored)},
      {"adafactor_damped", adafactor_updates(factored, {.weight = 1e-4, .state = 0.01})},
      {"adafactor_tiny_gradients", adafactor_updates(factored, {.gradient = 1e-5, .state = 1e-5})},
      {"adafactor_zeros", adafactor_updates({{5}, {4, 19}, {2, 3, 3}}, {0, 0, 0})},
      {"adafactor_empty", adafactor_updates({{0}, {0, 4}, {4, 0}, {0, 3, 3}, {2, 0, 0}})},
      {"adafactor_large",
       adafactor_updates(
           {{9001}, {3, 40, 40}, {2, 300, 61}, {4, 4201}, {5000, 3}, {1100, 2, 16}, {4200, 3, 3}},
           {.state = 0.01})},
  };
}

}  // namespace
}  // namespace cases

std::vector<OpCase> op_cases() {
  std::vector<OpCase> list = cases::all();
  for (OpCase& op_case : cases::image_cases()) list.push_back(std::move(op_case));
  for (OpCase& op_case : cases::attention_cases()) list.push_back(std::move(op_case));
  for (OpCase& op_case : cases::sampling_cases()) list.push_back(std::move(op_case));
  for (OpCase& op_case : cases::math_cases()) list.push_back(std::move(op_case));
  for (OpCase& op_case : cases::fused_cases()) list.push_back(std::move(op_case));
  for (OpCase& op_case : cases::half_cases()) list.push_back(std::move(op_case));
  return list;
}

Tensors build_with_gradients(const OpCase& op_case, CaseBuilder& builder) {
  Tensors results = op_case.build(builder);
  const Tensors gradients = builder.leaf_gradients(builder.random_projection(results));
  results.insert(results.end(), gradients.begin(), gradients.end());
  return results;
}

}  // namespace pipefit
