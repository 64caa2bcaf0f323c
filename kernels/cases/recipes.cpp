#include "kernels/cases/recipes.h"

#include <limits>

#include "ir/ops/matmul.h"
#include "ir/ops/view.h"

namespace pipefit::cases {
namespace {

Tensors in_every_size(CaseBuilder& c, const Draw& draw) {
  Tensors tensors = {draw(c, {})};
  for (const int64_t size : {0, 1, 7, 16, 33, 1029}) tensors.push_back(draw(c, {size}));
  return tensors;
}

// A gap follows each run, and the first element is misaligned.
Tensor matrices(CaseBuilder& c, Shape shape, bool column_major, int64_t gap) {
  if (column_major) std::swap(shape.back(), shape[shape.size() - 2]);
  const Dim run = shape.back();
  shape.back() = run + gap;
  const Tensor x = slice(c.normal(shape), -1, gap, run);
  return column_major ? transpose(x) : x;
}

Shape joined(Shape leading, const Dim& rows, const Dim& columns) {
  leading.insert(leading.end(), {rows, columns});
  return leading;
}

}  // namespace

Tensor normal(CaseBuilder& c, const Shape& shape) { return c.normal(shape); }
Tensor positive(CaseBuilder& c, const Shape& shape) { return c.positive(shape); }
Tensor integers(CaseBuilder& c, const Shape& shape) { return c.integers(shape, -3, 3); }
Tensor flags(CaseBuilder& c, const Shape& shape) { return c.flags(shape); }

Tensor extremes(CaseBuilder& c, const Shape& shape) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  return c.repeating(shape, {0.5, -0.0, 0, 1e-12, -1e-4, 1, -2, 9, -9, 80, -80, 1e4, -1e4, 1e12,
                             kInf, -kInf, kNan});
}

Tensors in_every_layout(CaseBuilder& c, const Draw& draw) {
  const Dim batch = c.symbol(kBatch, 3);
  const Shape shape = {batch, 5, 19};
  return {
      draw(c, shape),
      slice(draw(c, {batch + 1, 5, 19}), 0, 1, batch),
      slice(draw(c, {batch, 5, 23}), 2, 3, 19),
      reshape(slice(draw(c, {batch, 5, 19, 2}), 3, 1, 1), shape),
      transpose(draw(c, {batch, 19, 5})),
      permute(draw(c, {5, batch, 19}), {1, 0, 2}),
      broadcast(draw(c, {19}), shape),
      broadcast(draw(c, {batch, 1, 19}), shape),
      broadcast(draw(c, {batch, 5, 1}), shape),
      broadcast(draw(c, {}), shape),
  };
}

Recipe unary(std::function<Tensor(Tensor)> function, std::vector<Draw> draws) {
  return [function = std::move(function), draws = std::move(draws)](CaseBuilder& c) {
    Tensors outputs;
    for (const Draw& draw : draws) {
      for (const auto variants : {in_every_layout, in_every_size}) {
        for (const Tensor& x : variants(c, draw)) outputs.push_back(function(x));
      }
    }
    return outputs;
  };
}

Recipe binary(std::function<Tensor(Tensor, Tensor)> function, std::vector<Draw> draws) {
  return [function = std::move(function), draws = std::move(draws)](CaseBuilder& c) {
    Tensors outputs;
    for (const Draw& draw : draws) {
      const Tensors left = in_every_layout(c, draw), right = in_every_layout(c, draw);
      outputs.push_back(function(left[0], left[0]));
      for (size_t i = 0; i < left.size(); ++i) {
        outputs.push_back(function(left[i], right[0]));
        outputs.push_back(function(left[(i + 2) % left.size()], right[i]));
      }
      for (const Tensor& x : in_every_size(c, draw)) {
        outputs.push_back(function(x, draw(c, x.shape())));
      }
    }
    return outputs;
  };
}

Recipe at_shapes(std::vector<Shape> shapes,
                 std::function<Tensor(CaseBuilder&, const Shape&)> build) {
  return [shapes = std::move(shapes), build = std::move(build)](CaseBuilder& c) {
    Tensors outputs;
    for (const Shape& shape : shapes) outputs.push_back(build(c, shape));
    return outputs;
  };
}

Recipe reduction(Tensor (*reduce)(Tensor, int, int), std::vector<Shape> shapes, Draw draw) {
  return [reduce, shapes = std::move(shapes), draw = std::move(draw)](CaseBuilder& c) {
    Tensors outputs;
    for (const Shape& shape : shapes) {
      const Tensor x = draw(c, shape);
      for (int begin = 0; begin < x.rank(); ++begin) {
        for (int end = begin + 1; end <= x.rank(); ++end) outputs.push_back(reduce(x, begin, end));
      }
    }
    return outputs;
  };
}

Recipe matmul_layouts(Shape leading, int64_t m, int64_t k, int64_t n) {
  return [=, leading = std::move(leading)](CaseBuilder& c) {
    Tensors outputs;
    for (const int64_t gap : {0, 3}) {
      for (const bool a_by_column : {false, true}) {
        for (const bool b_by_column : {false, true}) {
          const Tensor a = matrices(c, joined(leading, m, k), a_by_column, gap);
          const Tensor b = matrices(c, joined(leading, k, n), b_by_column, gap);
          const bool biased = a_by_column == (gap == 0);
          outputs.push_back(matmul(a, b, biased ? c.normal({n}) : Tensor()));
        }
      }
    }
    return outputs;
  };
}

Recipe attention_of(AttentionSizes sizes, AttentionOptions options, double deviation) {
  return [=](CaseBuilder& c) -> Tensors {
    const Dim batch = c.symbol(kBatch, sizes.batch), keys = c.symbol("keys", sizes.keys);
    const Tensor q = c.normal({batch, sizes.queries, sizes.heads, sizes.width}, 0, deviation);
    const Tensor k = c.normal({batch, keys, sizes.heads, sizes.width}, 0, deviation);
    return {attention(q, k, c.normal(k.shape()), options)};
  };
}

Recipe updates(const Optimizer& optimizer, Extents sizes) {
  return [optimizer, sizes = std::move(sizes)](CaseBuilder& c) {
    const auto settings = update_settings(optimizer, 0.1, 3);
    Tensors outputs;
    for (const int64_t size : sizes) {
      UpdateInputs inputs{
          .weight = c.uniform({size}),
          .gradient = c.uniform({size}),
          .settings = c.repeating({kUpdateSettingCount}, {settings.begin(), settings.end()}),
          .clip_factor = c.uniform({}, 0.5, 0.9)};
      // The second state is a mean of squares.
      for (size_t i = 0; i < state_of(optimizer, {}).size(); ++i) {
        inputs.state.push_back(c.uniform({size}, i == 0 ? -1 : 0, 1));
      }
      for (const Tensor& output : apply_update(optimizer, inputs)) outputs.push_back(output);
    }
    return outputs;
  };
}

Recipe adafactor_updates(std::vector<Shape> shapes, AdafactorScales scales) {
  return [scales, shapes = std::move(shapes)](CaseBuilder& c) {
    const Optimizer optimizer = {.kind = Optimizer::Kind::kAdafactor, .weight_decay = 0.1};
    const auto settings = update_settings(optimizer, 0.7, 3);  // The relative step is less.
    Tensors outputs;
    for (const Shape& shape : shapes) {
      UpdateInputs inputs{
          .weight = c.uniform(shape, -scales.weight, scales.weight),
          .gradient = c.uniform(shape, -scales.gradient, scales.gradient),
          .settings = c.repeating({kUpdateSettingCount}, {settings.begin(), settings.end()}),
          .clip_factor = c.uniform({}, 0.5, 0.9)};
      for (const StateTensor& state : state_of(optimizer, {c.dtype(), shape})) {
        inputs.state.push_back(c.uniform(state.type.shape, 0, scales.state * scales.state));
      }
      for (const Tensor& output : apply_update(optimizer, inputs)) outputs.push_back(output);
    }
    return outputs;
  };
}

}  // namespace pipefit::cases
