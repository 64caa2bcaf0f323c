#include <limits>

#include "ir/ops/elementwise.h"
#include "ir/sampling.h"
#include "kernels/cases/image_cases.h"
#include "kernels/cases/recipes.h"

namespace pipefit::cases {
namespace {

struct Resize {
  Shape x, size;
  bool align_corners = false;
  double scale_height = 0, scale_width = 0;
};

Tensor resize(CaseBuilder& c, ResizeMode mode, const Resize& r) {
  Attributes attributes;
  attributes.set_dims("size", r.size).set_dim("mode", static_cast<int64_t>(mode));
  attributes.set_dim("align_corners", r.align_corners ? 1 : 0);
  attributes.set_real("scale_height", r.scale_height).set_real("scale_width", r.scale_width);
  return c.apply_one("resize", {c.normal(r.x)}, attributes);
}

// A place in float32 is rounded in proportion to its size, so only exact ratios get long sides.
Recipe resizes(ResizeMode mode) {
  return [mode](CaseBuilder& c) {
    const Dim height = c.symbol("height", 5), width = c.symbol("width", 9);
    std::vector<Resize> list = {{{c.symbol(kBatch, 2), 3, height, width}, {height * 2, width + 4}},
                                {{1, 2, 11, 13}, {4, 3}},
                                {{2, 1, 6, 7}, {6, 1}},
                                {{1, 2, 1, 2}, {5, 17}},
                                {{1, 2, 5, 7}, {8, 4}, false, 1.7, 0.6},
                                {{1, 1, 4, 3}, {4, 9}, false, 1.2, 0.5},
                                {{1, 2, 24, 50}, {96, 25}}};
    if (mode == ResizeMode::kBilinear || mode == ResizeMode::kBicubic) {
      list.push_back({{2, 2, 4, 9}, {11, 5}, true});
      list.push_back({{1, 2, 1, 5}, {3, 1}, true});
    }
    Tensors results;
    for (const Resize& r : list) results.push_back(resize(c, mode, r));
    return results;
  };
}

Attributes sampling(SampleMode mode, SamplePadding padding, bool align_corners) {
  Attributes attributes;
  attributes.set_dim("mode", static_cast<int64_t>(mode));
  attributes.set_dim("padding", static_cast<int64_t>(padding));
  return attributes.set_dim("align_corners", align_corners ? 1 : 0);
}

std::vector<Attributes> every_sampling(SampleMode mode) {
  std::vector<Attributes> list;
  for (const SamplePadding padding :
       {SamplePadding::kZeros, SamplePadding::kBorder, SamplePadding::kReflection}) {
    for (const bool align_corners : {false, true}) {
      list.push_back(sampling(mode, padding, align_corners));
    }
  }
  return list;
}

// About half of the points lie outside the image, and some more than one reflection away.
Recipe grid_samples(SampleMode mode) {
  return [mode](CaseBuilder& c) {
    const Dim batch = c.symbol(kBatch, 2);
    const Shape x = {batch, 3, c.symbol("height", 4), c.symbol("width", 7)};
    Tensors results;
    for (const Attributes& attributes : every_sampling(mode)) {
      for (const Shape& shape : {x, Shape{batch, 1, 1, 2}}) {
        const Tensor grid = c.normal({batch, c.symbol("points", 11), 3, 2}, 0, 1.2);
        results.push_back(c.apply_one("grid_sample", {c.normal(shape), grid}, attributes));
      }
    }
    return results;
  };
}

Recipe grid_sample_of(Shape x, Shape grid) {
  return [x = std::move(x), grid = std::move(grid)](CaseBuilder& c) {
    const Tensor points = c.normal(grid, 0, 0.6);
    return c.apply("grid_sample", {c.normal(x), points},
                   sampling(SampleMode::kBilinear, SamplePadding::kZeros, false));
  };
}

// What second derivatives run.
Tensors sampled_derivatives(CaseBuilder& c) {
  Tensors results;
  for (const Shape& derivative : {Shape{0, 1}, Shape{1, 0}, Shape{1, 1}, Shape{2, 0}}) {
    const Tensor grid = c.normal({2, 3, 5, 2});
    results.push_back(c.apply_one("grid_sample", {c.normal({2, 2, 5, 4}), grid},
                                  sampling(SampleMode::kBilinear, SamplePadding::kReflection, false)
                                      .set_dims("derivative", derivative)));
  }
  return results;
}

// The grid is no leaf, since it has no derivative there.
Tensors points_that_are_not_finite(CaseBuilder& c) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Tensors results;
  for (const SampleMode mode : {SampleMode::kBilinear, SampleMode::kNearest}) {
    for (const Attributes& attributes : every_sampling(mode)) {
      const Tensor x = c.uniform({1, 2, 3, 4});
      const Tensor grid = c.repeating({1, 2, 7, 2}, {0.3, kNan, -0.6, kInf, 0.1, 0.7, -kInf});
      const Tensor y = c.apply_one("grid_sample", {x, grid}, attributes);
      results.push_back(y);
      results.push_back(c.apply_one("grid_sample_backward", {c.uniform(y.shape()), grid},
                                    Attributes(attributes).set_dims("shape", x.shape())));
    }
  }
  return results;
}

// A back end that sums in fixed point must scale each plane by itself. All points of a plane meet
// in its one pixel, with the same sign, which gives the largest sum.
Tensors gradients_of_every_size(CaseBuilder& c) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const Tensor sizes = c.repeating({1, 6, 1, 1}, {1e-25, 0, -1.99, kNan, 1e30, 1.99});
  const Tensor dy = c.uniform({1, 6, 1, 255}, 0.99, 1) * sizes;
  return c.apply("grid_sample_backward", {dy, c.uniform({1, 1, 255, 2})},
                 sampling(SampleMode::kBilinear, SamplePadding::kBorder, false)
                     .set_dims("shape", {1, 6, 1, 1}));
}

}  // namespace

std::vector<OpCase> sampling_cases() {
  return {
      {"resize_nearest", resizes(ResizeMode::kNearest)},
      {"resize_nearest_exact", resizes(ResizeMode::kNearestExact)},
      {"resize_bilinear", resizes(ResizeMode::kBilinear)},
      {"resize_bicubic", resizes(ResizeMode::kBicubic)},
      {"resize_area", resizes(ResizeMode::kArea)},
      {"resize_long_rows",
       [](CaseBuilder& c) -> Tensors {
         return {resize(c, ResizeMode::kArea, {{1, 1, 2, 66'000}, {1, 7001}})};
       }},
      {"grid_sample_bilinear", grid_samples(SampleMode::kBilinear)},
      {"grid_sample_nearest", grid_samples(SampleMode::kNearest)},
      {"grid_sample_many_points", grid_sample_of({2, 5, 3, 4}, {2, 301, 4, 2})},
      {"grid_sample_no_points", grid_sample_of({2, 2, 3, 4}, {2, 0, 4, 2})},
      {"grid_sample_many_planes", grid_sample_of({3, 3, 64, 64}, {3, 9, 4, 2})},
      {"grid_sample_large_plane", grid_sample_of({1, 1, 256, 256}, {1, 50, 4, 2})},
      {"grid_sample_derivatives", sampled_derivatives},
      {"grid_sample_gradients_of_every_size", gradients_of_every_size},
      {"grid_sample_not_finite", points_that_are_not_finite},
  };
}

}  // namespace pipefit::cases
