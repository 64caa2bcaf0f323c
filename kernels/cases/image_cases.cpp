#include "kernels/cases/image_cases.h"

#include <limits>

#include "ir/ops/batch_norm.h"
#include "ir/ops/convolution.h"
#include "ir/ops/pooling.h"
#include "kernels/cases/recipes.h"

namespace pipefit::cases {
namespace {

constexpr Window kSame = {.size = {3, 3}, .padding = {1, 1}};
constexpr Window kHalving = {.size = {3, 3}, .stride = {2, 2}, .padding = {1, 1}};
constexpr Window kTiling = {.size = {2, 2}, .stride = {2, 2}};
constexpr Window kLopsided = {.size = {2, 5}, .stride = {3, 1}, .padding = {0, 2}};
constexpr Window kAlongRow = {.size = {1, 3}, .stride = {1, 2}, .padding = {0, 1}};
constexpr Window kSubsampling = {.stride = {2, 2}};

struct Convolution {
  Shape x;
  int64_t outputs;
  Window window = {};
  int64_t groups = 1;
};

Recipe convolutions(std::vector<Convolution> list) {
  return [list = std::move(list)](CaseBuilder& c) {
    Tensors results;
    for (const auto& [shape, outputs, window, groups] : list) {
      const Tensor x = c.normal(shape);
      const Shape filters = {outputs, shape[1].constant() / groups, window.size[0], window.size[1]};
      results.push_back(conv2d(x, c.normal(filters), {}, window, groups));
    }
    return results;
  };
}

// The output padding makes each side that much longer than the windows need.
Tensor transposed(CaseBuilder& c, const Convolution& convolution, Window::Pair output_padding) {
  const auto& [x, outputs, window, groups] = convolution;
  Shape y = {x[0], outputs};
  for (const size_t i : {0, 1}) {
    y.push_back((x[2 + i] - 1) * window.stride[i] + window.reach(i) - 2 * window.padding[i] +
                output_padding[i]);
  }
  const Tensor weight = c.normal({x[1], outputs / groups, window.size[0], window.size[1]});
  return c.apply_one("conv2d_backward", {c.normal(x), weight},
                     window.attributes().set_dim("groups", groups).set_dims("shape", y));
}

// The last three have an output padding that only their dilation allows.
Tensors transposed_convolutions(CaseBuilder& c) {
  const Shape x = {c.symbol(kBatch, 2), 6, c.symbol("height", 3), c.symbol("width", 5)};
  return {transposed(c, {x, 4, kHalving}, {1, 1}),
          transposed(c, {x, 3, kTiling}, {0, 1}),
          transposed(c, {x, 6, {{4, 4}, {2, 2}, {1, 1}}, 6}, {0, 1}),
          transposed(c, {x, 12, {{2, 3}, {3, 2}, {0, 2}, {2, 3}}, 2}, {2, 1}),
          transposed(c, {{2, 5, 1, 21}, 4, {{1, 8}, {1, 4}, {0, 2}}}, {0, 3}),
          transposed(c, {x, 4, {{2, 3}, {1, 2}, {0, 1}, {3, 3}}}, {2, 2}),
          transposed(c, {x, 6, {{2, 3}, {1, 2}, {0, 1}, {3, 3}}, 6}, {1, 2}),
          transposed(c, {x, 4, {.dilation = {2, 2}}}, {0, 1})};
}

Tensors symbolic_images(CaseBuilder& c) {
  const Tensor x =
      c.normal({c.symbol(kBatch, 3), 2, c.symbol("height", 11), c.symbol("width", 14)});
  const Tensor weight = c.normal({3, 2, 3, 3});
  const Tensor y = conv2d(x, weight, c.normal({3}), kHalving);
  const Tensor scale = c.normal({3});
  return {max_pool(y, kHalving), avg_pool(y, kTiling),
          batch_norm(y, scale, c.normal({3}), c.symbol(kNormGroup, 2)).y};
}

Recipe pools(Tensor (*pool)(Tensor, const Window&), Shape shape, std::vector<Window> windows) {
  return [pool, shape = std::move(shape), windows = std::move(windows)](CaseBuilder& c) {
    Tensors results;
    for (const Window& window : windows) results.push_back(pool(c.normal(shape), window));
    return results;
  };
}

// Each window in each form, over sizes at which rounding up adds a window and at which it does not.
Recipe pool_forms(const char* op, std::vector<Window> windows) {
  return [op, windows = std::move(windows)](CaseBuilder& c) {
    const Shape shape = {c.symbol(kBatch, 2), 2, c.symbol("height", 7), c.symbol("width", 12)};
    Tensors results;
    for (const Window& window : windows) {
      for (const auto& [ceil, count_padding] : {std::pair{1, 1}, {1, 0}, {0, 0}}) {
        results.push_back(c.apply_one(
            op, {c.normal(shape)},
            window.attributes().set_dim("ceil", ceil).set_dim("count_padding", count_padding)));
      }
    }
    return results;
  };
}

// The windows of the middle column step over the whole image.
Tensors max_pool_empty_windows(CaseBuilder& c) {
  const Attributes window = Window{{2, 2}, {1, 1}, {1, 2}, {2, 4}}.attributes();
  const Tensor x = c.uniform({1, 2, 4, 3}), y = c.apply_one("max_pool", {x}, window);
  return {y, c.apply_one("max_pool_backward", {c.uniform(y.shape()), x}, window),
          c.apply_one("max_pool_pick", {x, x}, window)};
}

// Otherwise only a third derivative would differentiate it.
Tensors max_pool_pick(CaseBuilder& c) {
  const Tensor x = c.uniform({2, 3, 5, 6});
  return c.apply("max_pool_pick", {c.normal(x.shape()), x}, kHalving.attributes());
}

// The ties are at zero and infinity, which stay tied when the checker shakes the inputs. The
// gradients' ops are called directly, since there is no derivative to compare them with.
Tensors max_pool_ties(CaseBuilder& c) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::vector<std::vector<double>> patterns = {
      {0}, {-kInf}, {-1, 0, 0, -2, -0.0}, {0, kNan, kInf, -1, kInf, -kInf, 0, 0, -3, kNan, kNan}};
  Tensors results;
  for (const std::vector<double>& pattern : patterns) {
    for (const Window& window : {kHalving, kTiling, kSame}) {
      const Tensor x = c.repeating({1, 2, 5, 19}, pattern), y = max_pool(x, window);
      results.push_back(y);
      results.push_back(
          c.apply_one("max_pool_backward", {c.uniform(y.shape()), x}, window.attributes()));
      results.push_back(
          c.apply_one("max_pool_pick", {c.uniform(x.shape()), x}, window.attributes()));
    }
  }
  return results;
}

Recipe batch_norms(std::vector<Shape> shapes, int64_t group, double mean = 0,
                   double deviation = 1) {
  return at_shapes(std::move(shapes), [=](CaseBuilder& c, const Shape& shape) {
    const Tensor x = c.normal(shape, mean, deviation), weight = c.normal({shape[1]});
    return batch_norm(x, weight, c.normal({shape[1]}), group).y;
  });
}

// No gradient flows through the statistics, so there are no leaves.
Tensors running_statistics(CaseBuilder& c) {
  Tensors results;
  for (const Shape& shape : {Shape{7, 5, 2, 3}, Shape{7, 300}}) {
    const Tensor x = c.uniform(shape, 0, 2), weight = c.uniform({shape[1]});
    for (const int64_t group : {1, 3, 7, 10}) {
      const BatchNorm norm = batch_norm(x, weight, weight, group);
      results.insert(results.end(), {norm.mean_sum, norm.variance_sum});
    }
  }
  return results;
}

}  // namespace

std::vector<OpCase> image_cases() {
  const std::vector<Window> windows = {kTiling,
                                       kHalving,
                                       kSame,
                                       kLopsided,
                                       kSubsampling,
                                       {.size = {7, 10}},
                                       {.size = {2, 4}, .padding = {1, 2}}};
  const std::vector<Window> overhanging = {
      kTiling, kHalving, kSame, {{2, 1}, {2, 3}, {1, 0}}, {{8, 5}, {3, 4}, {1, 2}}};
  return {
      {"conv2d", convolutions({{{2, 3, 6, 7}, 5, kSame},
                               {{3, 1, 9, 8}, 4, {.size = {5, 5}}},
                               {{1, 1, 1, 1}, 1, kSame},
                               {{2, 4, 3, 2}, 3, {.size = {3, 2}}},
                               {{1, 2, 3, 4}, 2, {.size = {2, 1}, .padding = {3, 2}}}})},
      {"conv2d_pointwise", convolutions({{{3, 7, 4, 5}, 9},
                                         {{5, 19, 1, 1}, 3},
                                         {{2, 3, 9, 15}, 2},
                                         {{2, 4, 6, 5}, 7, kSubsampling}})},
      {"conv2d_strided",
       convolutions({{{2, 3, 8, 7}, 4, kHalving},
                     {{2, 2, 10, 6}, 3, kLopsided},
                     {{1, 2, 5, 7}, 3, kTiling},
                     {{1, 3, 12, 37}, 2, {.size = {7, 7}, .stride = {2, 2}, .padding = {3, 3}}}})},
      {"conv2d_dilated",
       convolutions({{{2, 2, 7, 9}, 3, {.size = {3, 3}, .padding = {2, 2}, .dilation = {2, 2}}},
                     {{1, 3, 9, 12}, 2, {{2, 3}, {2, 3}, {1, 0}, {3, 2}}}})},
      {"conv2d_grouped", convolutions({{{2, 6, 5, 4}, 4, kSame, 2},
                                       {{3, 6, 2, 3}, 9, {}, 3},
                                       {{2, 10, 4, 5}, 14, kHalving, 2},
                                       {{2, 18, 2, 3}, 21, {}, 3}})},
      {"conv2d_depthwise", convolutions({{{2, 5, 6, 7}, 5, kSame, 5},
                                         {{2, 3, 7, 6}, 6, kHalving, 3},
                                         {{2, 37, 3, 4}, 37, kHalving, 37},
                                         {{1, 2, 9, 40}, 2, {{5, 5}, {2, 2}, {2, 2}}, 2},
                                         {{1, 3, 8, 11}, 3, {{3, 3}, {1, 3}, {4, 0}, {4, 2}}, 3}})},
      {"conv2d_depthwise_large", convolutions({{{1, 2, 70, 67}, 2, kSame, 2}})},
      {"conv2d_one_dimension", convolutions({{{2, 5, 1, 300}, 7, {{1, 5}, {1, 2}, {0, 2}}},
                                             {{1, 6, 1, 41}, 5, {{1, 3}, {1, 1}, {0, 4}, {1, 4}}},
                                             {{2, 3, 1, 50}, 3, {{1, 31}, {1, 1}, {0, 15}}, 3}})},
      {"conv2d_transposed", transposed_convolutions},
      {"conv2d_many_channels", convolutions({{{3, 35, 3, 4}, 37, kSame}})},
      {"conv2d_many_tiles", convolutions({{{2, 17, 7, 9}, 16, kSame}}), DType::kFloat32, 2 * kMiB},
      {"conv2d_large_image", convolutions({{{1, 1, 260, 259}, 2, kHalving}})},
      {"conv2d_large_weight", convolutions({{{2, 130, 2, 1}, 70, kSame}})},
      {"conv2d_large_batch", convolutions({{{131, 2, 8, 8}, 2, kSame}})},
      {"images_of_symbolic_size", symbolic_images},
      {"max_pool", pools(max_pool, {2, 3, 7, 10}, windows)},
      {"max_pool_ceil", pool_forms("max_pool", overhanging)},
      {"max_pool_dilated", pool_forms("max_pool", {{{2, 3}, {1, 2}, {1, 1}, {3, 2}},
                                                   {{3, 2}, {2, 2}, {2, 0}, {2, 5}}})},
      {"max_pool_empty_windows", max_pool_empty_windows},
      {"max_pool_one_dimension", pools(max_pool, {2, 3, 1, 70}, {kAlongRow})},
      {"max_pool_pick", max_pool_pick},
      {"max_pool_ties_and_nan", max_pool_ties},
      {"max_pool_large", pools(max_pool, {1, 2, 131, 259}, {kHalving})},
      {"avg_pool", pools(avg_pool, {2, 3, 7, 10}, windows)},
      {"avg_pool_ceil_and_uncounted_padding", pool_forms("avg_pool", overhanging)},
      {"avg_pool_one_dimension", pools(avg_pool, {2, 3, 1, 70}, {kAlongRow})},
      {"avg_pool_large", pools(avg_pool, {1, 2, 131, 259}, {kHalving})},
      {"global_avg_pool",
       at_shapes({{2, 5, 3, 4}},
                 [](CaseBuilder& c, const Shape& s) { return global_avg_pool(c.normal(s)); })},
      {"batch_norm_whole_batch", batch_norms({{4, 3, 5, 7}, {4, 2, 8, 8}, {3, 5, 19}}, 4)},
      {"batch_norm_short_last_group", batch_norms({{7, 3, 4, 4}, {8, 2, 1, 3}}, 3)},
      {"batch_norm_one_example", batch_norms({{3, 2, 4, 5}}, 1)},
      {"batch_norm_one_element", batch_norms({{3, 4}, {1, 2, 1, 1}}, 1)},
      {"batch_norm_features", batch_norms({{14, 37}, {5, 1}}, 5)},
      {"batch_norm_large_mean", batch_norms({{4, 2, 5, 7}}, 4, 3000)},
      {"batch_norm_tiny_variance", batch_norms({{4, 2, 5, 7}}, 2, 0, 3e-3)},
      {"batch_norm_large", batch_norms({{3, 2, 107, 109}, {300, 3, 2, 2}}, 290)},
      {"batch_norm_running_statistics", running_statistics},
  };
}

}  // namespace pipefit::cases
