// The expected numbers are PyTorch's.

#include "ir/ops/window.h"
#include "ir/sampling.h"
#include "tests/kernels/graph_fixture.h"

namespace pipefit {
namespace {

class Image : public GraphFixture {
 protected:
  Tensor row(const std::vector<double>& values) {
    return given({1, 1, 1, std::ssize(values)}, values);
  }

  void expect(const char* op, const Tensors& inputs, const Attributes& attributes,
              const std::vector<double>& expected) {
    EXPECT_THAT(values_of(builder.apply_one(op, inputs, attributes)), are_near(expected, 1e-4))
        << attributes.text();
  }
};

Attributes resizing(ResizeMode mode, int64_t width, bool align_corners = false, double scale = 0) {
  Attributes attributes;
  attributes.set_dims("size", {1, width}).set_dim("mode", static_cast<int64_t>(mode));
  attributes.set_real("scale_height", 0).set_real("scale_width", scale);
  return attributes.set_dim("align_corners", align_corners ? 1 : 0);
}

Attributes sampling(int64_t mode, int64_t padding, int64_t align_corners) {
  Attributes attributes;
  attributes.set_dim("mode", mode).set_dim("padding", padding);
  return attributes.set_dim("align_corners", align_corners);
}

TEST_F(Image, RoundingUpAddsOnlyAWindowThatStartsBeforeTheLastPadding) {
  const Shape x = {1, 1, 9, Dim::symbol("width")};
  for (int64_t size = 1; size <= 4; ++size) {
    for (int64_t stride = 1; stride <= 5; ++stride) {
      for (int64_t padding = 0; 2 * padding <= size; ++padding) {
        const Window window = {{1, size}, {1, stride}, {0, padding}};
        const Dim windows = window.output(x, 1, Window::Rounding::kUp)[3];
        for (int64_t width = size; width < 12; ++width) {
          int64_t expected = ceil_div(width + 2 * padding - size, stride) + 1;
          if ((expected - 1) * stride >= width + padding) --expected;
          EXPECT_EQ(windows.evaluate({{"width", width}}), expected) << window.attributes().text();
        }
      }
    }
  }
}

TEST_F(Image, AnAverageNeverCountsWhatHangsOverThePadding) {
  Attributes pool = Window{{1, 3}, {1, 2}, {0, 1}}.attributes().set_dim("ceil", 1);
  expect("avg_pool", {row({1, 2, 4, 8})}, pool, {1, 4.6667, 4});
  expect("avg_pool", {row({1, 2, 4, 8})}, pool.set_dim("count_padding", 0), {1.5, 4.6667, 8});
  EXPECT_THROW(builder.apply("avg_pool", {row({1, 2, 4, 8})}, pool.set_dims("dilation", {1, 2})),
               InputError);
}

TEST_F(Image, ATransposedConvolutionTakesOutputPaddingBelowItsStrideOrDilation) {
  const Dim width = builder.symbol("width", 5);
  const Tensor x = builder.normal({2, 4, 1, width}), weight = builder.normal({4, 3, 1, 3});
  for (const int64_t dilation : {1, 3}) {
    const Window window = {{1, 3}, {1, 2}, {0, dilation}, {1, dilation}};
    const auto padded_by = [&](int64_t padding) {
      const Shape y = {2, 3, 1, width * 2 - 1 + padding};
      return builder.apply_one("conv2d_backward", {x, weight},
                               window.attributes().set_dim("groups", 1).set_dims("shape", y));
    };
    const int64_t limit = std::max<int64_t>(2, dilation);
    for (int64_t padding = 0; padding < limit; ++padding) EXPECT_NO_THROW(padded_by(padding));
    EXPECT_THROW(padded_by(-1), InputError);
    EXPECT_THROW(padded_by(round_up(limit, 2)), InputError);
  }
}

TEST_F(Image, ResizesReadPyTorchsPixels) {
  const Tensor x = row({1, 2, 4, 8});
  expect("resize", {x}, resizing(ResizeMode::kNearest, 6), {1, 1, 2, 4, 4, 8});
  expect("resize", {x}, resizing(ResizeMode::kNearest, 6, false, 1.7), {1, 1, 2, 2, 4, 4});
  expect("resize", {x}, resizing(ResizeMode::kNearestExact, 3), {1, 4, 8});
  expect("resize", {x}, resizing(ResizeMode::kBilinear, 5), {1, 1.7, 3, 5.2, 8});
  expect("resize", {x}, resizing(ResizeMode::kBilinear, 5, true), {1, 1.75, 3, 5, 8});
  expect("resize", {x}, resizing(ResizeMode::kBicubic, 5), {0.9393, 1.5005, 2.7188, 5.3365, 8.243});
  expect("resize", {x}, resizing(ResizeMode::kArea, 3), {1.5, 3, 6});
  EXPECT_THROW(builder.apply("resize", {x}, resizing(ResizeMode::kArea, 0)), InputError);
  EXPECT_THROW(builder.apply("resize", {x}, resizing(ResizeMode::kNearest, 2, true)), InputError);
  EXPECT_THROW(builder.apply("resize", {x}, resizing(ResizeMode::kNearest, 2, false, -1)),
               InputError);
}

// The second and third points lie halfway between two pixels.
TEST_F(Image, GridSamplesReadPyTorchsPixels) {
  const Tensor x = row({1, 2, 4, 8});
  const Tensor grid = given({1, 1, 5, 2}, {-1.1, 0, -0.5, 0, 0, 0, 0.9, 0.5, 2.3, 0});
  expect("grid_sample", {x, grid}, sampling(0, 0, 0), {0.3, 1.5, 3, 4.2, 0});
  expect("grid_sample", {x, grid}, sampling(0, 1, 1), {1, 1.75, 3, 7.4, 8});
  expect("grid_sample", {x, grid}, sampling(0, 2, 0), {1, 1.5, 3, 8, 1.9});
  expect("grid_sample", {x, grid}, sampling(0, 2, 1), {1.15, 1.75, 3, 7.4, 2.1});
  expect("grid_sample", {x, grid}, sampling(1, 0, 0), {0, 1, 4, 8, 0});
  EXPECT_THROW(builder.apply("grid_sample", {x, grid}, sampling(2, 0, 0)), InputError);
  EXPECT_THROW(builder.apply("grid_sample", {x, x}, sampling(0, 0, 0)), InputError);
}

}  // namespace
}  // namespace pipefit
