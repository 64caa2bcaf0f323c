#include "ir/ops/resize.h"

#include <cmath>

#include "ir/error.h"
#include "ir/ops/families.h"
#include "ir/ops/window.h"

namespace pipefit {
namespace {

constexpr std::array kScales = {"scale_height", "scale_width"};

// Keeps every place that a scale leads to within an int64.
constexpr double kLeastScale = 1e-9;

TensorType resized(const TensorType& x, const Attributes& attributes) {
  const Shape& size = attributes.dims("size");
  require(is_float(x.dtype) && x.shape.size() == 4, "the input must be float images");
  require(size.size() == 2, "the size must be [height, width]");
  for (const Dim& side : {size[0], size[1], x.shape[2], x.shape[3]}) {
    require(!side.is_constant() || side.constant() >= 1, "the images must have pixels");
  }
  const int64_t mode = attributes.integer("mode");
  require(mode >= 0 && mode <= static_cast<int64_t>(ResizeMode::kArea),
          "the mode must be 0 (nearest), 1 (nearest-exact), 2 (bilinear), 3 (bicubic) or 4 (area)");
  require(!attributes.flag("align_corners") ||
              mode == static_cast<int64_t>(ResizeMode::kBilinear) ||
              mode == static_cast<int64_t>(ResizeMode::kBicubic),
          "only a bilinear or bicubic resize can align the corners");
  for (const char* name : kScales) {
    const double scale = attributes.real(name);
    require(scale == 0 || (scale >= kLeastScale && std::isfinite(scale)),
            "a scale must be positive, or 0 for none");
  }
  return {x.dtype, {x.shape[0], x.shape[1], size[0], size[1]}};
}

template <class Real>
Real step_of(const ResizeAxis<Real>& axis, double scale) {
  const auto [mode, align_corners, pixels, positions, unset] = axis;
  if (align_corners) return positions > 1 ? Real(pixels - 1) / Real(positions - 1) : 0;
  // PyTorch takes these two ratios as exact, whatever the scale.
  const bool same = positions == pixels, twice = positions == 2 * pixels;
  if (mode == ResizeMode::kNearest && (same || twice)) return same ? 1 : 0.5;
  if (mode == ResizeMode::kBilinear && same) return 1;
  return scale > 0 ? Real(1 / scale) : Real(pixels) / Real(positions);
}

}  // namespace

template <class Real>
std::array<ResizeAxis<Real>, 2> resize_axes(const Attributes& attributes, const Extents& x) {
  const auto axis = [&](size_t i) {
    ResizeAxis<Real> result = {.mode = static_cast<ResizeMode>(attributes.integer("mode")),
                               .align_corners = attributes.flag("align_corners"),
                               .pixels = x[2 + i],
                               .positions = attributes.integers("size")[i]};
    if (result.pixels < 1 || result.positions < 1) {
      reject("an image cannot be resized from {} to {} pixels. Use larger images", result.pixels,
             result.positions);
    }
    result.step = step_of(result, attributes.real(kScales[i]));
    return result;
  };
  return {axis(0), axis(1)};
}

template std::array<ResizeAxis<float>, 2> resize_axes(const Attributes&, const Extents&);
template std::array<ResizeAxis<double>, 2> resize_axes(const Attributes&, const Extents&);

std::vector<Op> resize_ops() {
  return {
      {.name = "resize",
       .arity = {1},
       .infer = [](const Signature& s) -> Types { return {resized(s.inputs[0], s.attributes)}; },
       .works_along = along_height_and_width,
       .gradient =
           [](const Backward& b) {
             return b.builder.apply(
                 "resize_backward", b.gradients,
                 Attributes(b.attributes).set_dims("shape", b.inputs[0].shape()));
           }},
      {.name = "resize_backward",
       .arity = {1},
       .infer = [](const Signature& s) -> Types {
         const TensorType x = {s.inputs[0].dtype, s.attributes.dims("shape")};
         require(s.inputs[0] == resized(x, s.attributes), "the input does not go with the shape");
         return {x};
       },
       .works_along = along_height_and_width,
       .gradient =
           [](const Backward& b) { return b.builder.apply("resize", b.gradients, b.attributes); }},
  };
}

}  // namespace pipefit
