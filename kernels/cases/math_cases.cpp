#include "kernels/cases/math_cases.h"

#include <algorithm>
#include <limits>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/functions.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reduction.h"
#include "ir/ops/rms_norm.h"
#include "ir/ops/view.h"
#include "kernels/cases/recipes.h"

namespace pipefit::cases {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Settings = std::vector<Attributes>;

Settings each(const std::string& name, const std::vector<double>& values) {
  Settings settings(values.size());
  for (size_t i = 0; i < values.size(); ++i) settings[i].set_real(name, values[i]);
  return settings;
}

Attributes bounds(double low, double high, bool closed) {
  return Attributes().set_real("low", low).set_real("high", high).set_dim("closed", closed ? 1 : 0);
}

Tensor wide(CaseBuilder& c, const Shape& shape) { return c.normal(shape, 0, 5); }

Tensor halves(CaseBuilder& c, const Shape& shape) {
  return c.repeating(shape,
                     {-2.5, -1.5, -1, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388607.5, 5e4, -3e38});
}

// The ends of the range, and numbers that a double cannot hold.
Tensor huge_integers(CaseBuilder& c, const Shape& shape) {
  const Tensor round =
      cast(c.repeating(shape, {-0x1p63, 0x1p62, -1, 0, -0x1p55, 7, 0x1p63}), DType::kInt64);
  return round + c.integers(shape, 0, 1);
}

// A function of one input, for each of its settings. All such ops share the code that follows
// strides, so two layouts do.
Recipe function(const char* op, const Draw& draw, const Settings& settings = {{}}) {
  return [=](CaseBuilder& c) {
    Tensors outputs;
    for (const Attributes& attributes : settings) {
      outputs.push_back(c.apply_one(op, {draw(c, {259})}, attributes));
      outputs.push_back(c.apply_one(op, {transpose(draw(c, {19, 3}))}, attributes));
    }
    return outputs;
  };
}

// Functions at the extremes, which have no gradient; so any backward op is called here.
Recipe at_extremes(const std::vector<std::string>& ops, const Settings& settings = {{}}) {
  return [=](CaseBuilder& c) {
    const Tensor x = extremes(c, {37}), dy = c.uniform({37});
    Tensors outputs;
    for (const std::string& op : ops) {
      for (const Attributes& attributes : settings) {
        outputs.push_back(c.apply_one(op, {x}, attributes));
        if (std::ranges::count(all_ops(), op + "_backward", &Op::name) == 0) continue;
        outputs.push_back(c.apply_one(op + "_backward", {dy, x}, attributes));
      }
    }
    return outputs;
  };
}

// An op of two inputs. The second pair of each kind meets each value with each other.
Recipe pairs(const char* op, const std::vector<Draw>& draws) {
  return [=](CaseBuilder& c) {
    Tensors outputs;
    for (const Draw& draw : draws) {
      outputs.push_back(apply_broadcast(op, {draw(c, {67}), draw(c, {67})}));
      outputs.push_back(apply_broadcast(op, {draw(c, {17, 1}), draw(c, {17})}));
    }
    return outputs;
  };
}

Tensors sizes(CaseBuilder& c) {
  const Dim size = c.symbol("length", 37) * 3 + 1;
  return {size_scalar(c, c.dtype(), size), size_scalar(c, DType::kInt64, size * (1 << 30)),
          size_scalar(c, DType::kBool, size)};
}

Tensors stepping_views(CaseBuilder& c) {
  const Tensor x = transpose(c.normal({c.symbol(kBatch, 2), c.symbol("length", 7), 6}));
  Tensors outputs = {tanh(detach(transpose(c.uniform({3, 4}))))};
  for (const int axis : {1, 2}) {
    for (const int step : {1, 2, 3, 7, 50}) {
      outputs.push_back(tanh(
          c.apply_one("every", {x}, Attributes().set_dim("axis", axis).set_dim("step", step))));
    }
  }
  return outputs;
}

Recipe rows(const char* op, std::vector<Shape> shapes, double mean = 0, double deviation = 1) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, Shape shape) {
    shape.back() = c.symbol("width" + shape.back().text(), shape.back().constant());
    return c.apply_one(op, {c.normal(shape, mean, deviation)});
  });
}

// Rows of 37: partly masked, wholly masked, masked but for a NaN, and with +infinity.
Tensor masked_rows(CaseBuilder& c, int64_t count) {
  std::vector<double> mask(size_t{4} * 37, -kInfinity);
  std::fill_n(mask.begin() + 33, 3, 0);
  mask[2 * 37 + 20] = kNan;
  mask[3 * 37 + 5] = kInfinity;
  return c.repeating({count, 37}, mask);
}

Recipe masked(const char* op, const Attributes& attributes = {}) {
  return [=](CaseBuilder& c) {
    return c.apply(op, {masked_rows(c, 4) + c.uniform({4, 37})}, attributes);
  };
}

Tensors safe_softmax_gradient(CaseBuilder& c) {
  return c.apply("softmax", {masked_rows(c, 2) + c.normal({2, 37})},
                 Attributes().set_dim("safe", 1));
}

Recipe rms_norms(std::vector<Shape> shapes, double deviation = 1) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, Shape shape) {
    if (shape.size() > 2) shape.back() = c.symbol("width", shape.back().constant());
    return rms_norm(c.normal(shape, 0, deviation), c.normal({shape.back()}), 1e-6);
  });
}

// Some lie outside the axis.
Draw places_below(int64_t size) {
  return [size](CaseBuilder& c, const Shape& shape) { return c.integers(shape, -1, size); };
}

// Gradients bring in scatter_add, and make its values dense; so it also gets each layout itself.
Tensors indexing_layouts(CaseBuilder& c) {
  const Tensors values = in_every_layout(c, normal), indices = in_every_layout(c, places_below(5));
  Tensors outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto axis = static_cast<int>(i % 3);
    const Tensor index = indices[(i + 3) % indices.size()];
    outputs.push_back(gather(values[i], axis, slice(index, axis, 1, index.size(axis) - 1)));
    outputs.push_back(scatter_add(values[i], axis, index, c.symbol("size", 4)));
  }
  return outputs;
}

// The shape is {outer, indices, inner, the size of the axis}.
Recipe gathers(std::vector<Shape> shapes, const Draw& draw) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, const Shape& s) {
    const Tensor x = draw(c, {s[0], s[3], s[2]});
    return gather(x, 1, places_below(s[3].constant())(c, {s[0], s[1], s[2]}));
  });
}

Tensors exact_indexing(CaseBuilder& c) {
  const Tensor index = places_below(9)(c, {3, 700}), far = huge_integers(c, {3, 9});
  return {gather(far, 1, index), gather(c.flags({3, 9}), 1, index),
          gather(c.normal({3, 2}), 1, far), scatter_add(huge_integers(c, {3, 700}), 1, index, 9),
          scatter_add(c.integers({1, 9000}, -9, 9), 1, c.integers({1, 9000}, 0, 2), 3)};
}

Recipe cumsums(const std::vector<Shape>& shapes, const Draw& draw) {
  return [=](CaseBuilder& c) {
    Tensors outputs;
    for (const Shape& shape : shapes) {
      const Tensor x = draw(c, shape);
      for (int axis = 0; axis < x.rank(); ++axis) outputs.push_back(cumsum(x, axis, axis % 2 == 1));
    }
    return outputs;
  };
}

// The shape is {rows, size, k}.
Recipe top_ks(const std::vector<Shape>& shapes, const Draw& draw) {
  return [=](CaseBuilder& c) {
    Tensors outputs;
    for (const Shape& s : shapes) {
      const Tensor x = draw(c, {s[0], s[1]});
      for (const bool largest : {true, false}) outputs.push_back(top_k(x, s[2], largest));
    }
    return outputs;
  };
}

Tensor tied_floats(CaseBuilder& c, const Shape& shape) {
  return cast(c.integers(shape, -40, 0), c.dtype());
}

Tensor lowest_floats(CaseBuilder& c, const Shape& shape) {
  return c.repeating(shape, {-kInfinity});
}

// As a model makes its mask, large enough to share among threads.
Tensors large_mask(CaseBuilder& c) {
  const Tensor places = iota(c, 190), padding = c.flags({2, 1, 190});
  const Tensor causal = less(places - unsqueeze(places, 1), fill(c, {DType::kInt64, {}}, 1));
  const Tensor mask = cast(where(causal, padding, causal), DType::kInt64);
  return {max(mask, 2, 3), sum(mask, 1, 2)};
}

}  // namespace

std::vector<OpCase> math_cases() {
  const std::vector<Shape> widths = {{2, 3, 19}, {5, 64}, {3, 1}, {7}, {0, 4}, {2, 131}};
  const std::vector<Shape> large = {{130, 259}, {2, 17'001}};
  const std::vector<Shape> reduced = {{3, 5, 19}, {1, 1}, {67}, {3, 0, 2}, {2, 300}};
  const Settings slopes = each("slope", {0.2, 0, -2});
  const Settings ranges = {bounds(-2, 0.5, true), bounds(0, 1, false), bounds(0, kInfinity, true),
                           bounds(-kInfinity, 1, false), bounds(1, -1, true)};
  return {
      {"sin", function("sin", wide)},
      {"cos", function("cos", wide)},
      {"atan", function("atan", wide)},
      {"atan_extremes", at_extremes({"atan"})},
      {"sin_far", function("sin", halves)},
      {"floor", function("floor", wide)},
      {"floor_halves", function("floor", halves)},
      {"round", function("round", wide)},
      {"round_halves", function("round", halves)},
      {"rsqrt", function("rsqrt", positive)},
      {"log1p", function("log1p", positive)},
      {"expm1", function("expm1", normal)},
      {"sign", function("sign", normal)},
      {"abs", function("abs", normal)},
      {"abs_integers", function("abs", huge_integers)},
      {"power_whole", function("power", normal, each("exponent", {0, 1, 2, 3, 9}))},
      {"power", function("power", positive, each("exponent", {-1, -2, 0.5, -0.5, 1.5, -0.3}))},
      {"power_extremes",
       at_extremes({"power"}, each("exponent", {0, 2, 3, 9, -1, -2, 0.5, -0.5, 1.5}))},
      {"function_extremes",
       at_extremes({"sin", "cos", "floor", "round", "rsqrt", "log1p", "expm1", "sign", "abs"})},
      {"pow", pairs("pow", {positive})},
      {"pow_extremes", pairs("pow", {extremes})},
      {"minimum", pairs("minimum", {normal, huge_integers})},
      {"minimum_extremes", pairs("minimum", {extremes})},
      {"maximum", pairs("maximum", {normal, huge_integers})},
      {"maximum_extremes", pairs("maximum", {extremes})},
      {"floor_div", pairs("floor_div", {integers, huge_integers})},
      {"mul_wraps", pairs("mul", {huge_integers})},
      {"sigmoid", function("sigmoid", wide)},
      {"silu", function("silu", wide)},
      {"gelu_tanh", function("gelu_tanh", wide)},
      {"softplus", function("softplus", wide)},
      {"activation_extremes", at_extremes({"sigmoid", "tanh", "silu", "gelu_tanh", "softplus"})},
      {"leaky_relu", function("leaky_relu", normal, slopes)},
      {"leaky_relu_extremes", at_extremes({"leaky_relu"}, slopes)},
      {"clamp", function("clamp", normal, ranges)},
      {"clamp_extremes", at_extremes({"clamp"}, ranges)},
      {"size", sizes},
      {"every_and_detach", stepping_views},
      {"softmax", rows("softmax", widths)},
      {"softmax_large_logits", rows("softmax", {{9, 37}}, 500, 30)},
      {"softmax_large", rows("softmax", large)},
      {"softmax_masked", masked("softmax")},
      {"softmax_safe", masked("softmax", Attributes().set_dim("safe", 1))},
      {"softmax_safe_gradient", safe_softmax_gradient},
      {"log_softmax", rows("log_softmax", widths)},
      {"log_softmax_large_logits", rows("log_softmax", {{9, 37}}, 500, 30)},
      {"log_softmax_large", rows("log_softmax", {large[1]})},
      {"log_softmax_masked", masked("log_softmax")},
      {"rms_norm", rms_norms(widths)},
      {"rms_norm_tiny", rms_norms({{4, 35}}, 3e-3)},
      {"rms_norm_large", rms_norms(large)},
      {"gather_layouts", indexing_layouts},
      {"gather", gathers({{1, 1, 1, 1}, {2, 0, 3, 4}, {2, 3, 2, 0}, {3, 70, 5, 90}}, normal)},
      {"gather_large", gathers({{1, 4100, 1, 4096}, {2, 9001, 1, 7}, {3, 5, 2900, 3}}, normal)},
      {"gather_exact", exact_indexing},
      {"cumsum", cumsums(reduced, normal)},
      {"cumsum_integers", cumsums(reduced, huge_integers)},
      {"cumsum_large", cumsums({{5, 8200}}, normal)},
      {"sum_integers", reduction(sum, reduced, huge_integers)},
      {"max_integers", reduction(max, reduced, huge_integers)},
      {"top_k",
       top_ks({{3, 19, 4}, {1, 1, 1}, {2, 70, 70}, {2, 3, 5}, {2, 0, 2}, {2, 5, 0}}, tied_floats)},
      {"top_k_integers", top_ks({{3, 19, 4}}, huge_integers)},
      {"top_k_extremes", top_ks({{2, 37, 37}, {2, 37, 5}}, extremes)},
      {"top_k_large", top_ks({{9, 2100, 30}}, tied_floats)},
      {"argmax", reduction(argmax, reduced, tied_floats)},
      {"argmax_integers", reduction(argmax, reduced, huge_integers)},
      {"argmax_extremes", reduction(argmax, {{17, 3, 4}}, extremes)},
      {"argmax_all_lowest", reduction(argmax, {{40, 3}}, lowest_floats)},
      {"argmax_large", reduction(argmax, {{5, 8200}}, tied_floats)},
      {"mask_large", large_mask},
  };
}

}  // namespace pipefit::cases
