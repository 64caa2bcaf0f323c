// Element-wise ops, fill, size, iota and concat.

#include "kernels/cuda/device/map.h"

#include <algorithm>
#include <array>

#include "ir/ops/functions.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/layout.h"

namespace pipefit::cuda {
namespace {

// If an input is transposed, neighbouring threads follow its memory, so that it is read in whole
// lines; each thread still writes a whole pack. Gives the new place of the column axis.
int follow_transposed_input(std::vector<StridedAxis>& axes) {
  for (int i = 0; i < Map::kMostInputs; ++i) {
    const auto dense =
        std::ranges::find_if(axes, [&](const StridedAxis& axis) { return axis.strides[i] == 1; });
    if (axes[0].strides[i] > 1 && dense != axes.end()) {
      std::rotate(axes.begin(), dense, dense + 1);
      return 1;
    }
  }
  return 0;
}

void lay_out(Map& map, std::vector<StridedAxis> axes, int64_t pack_size) {
  map.column_axis = follow_transposed_input(axes);
  StridedAxis& columns = axes[map.column_axis];
  map.columns = columns.size;
  std::ranges::copy(columns.strides, map.steps);
  columns.size = ceil_div(columns.size, pack_size);
  for (int64_t& stride : columns.strides) stride *= pack_size;
  map.packs = 1;
  for (const StridedAxis& axis : axes) {
    Map::Axis& target = map.axes[map.rank++];
    target.size = divisor_of(axis.size);
    std::ranges::copy(axis.strides, target.strides);
    map.packs *= axis.size;
  }
}

// The last input's type decides, since that of a condition says nothing.
DType computed_type(MapFunction function, const std::vector<TensorSpec>& inputs, DType output) {
  if (function == MapFunction::kFill) return is_float(output) ? output : DType::kFloat64;
  return !inputs.empty() && is_float(inputs.back().dtype) ? inputs.back().dtype : DType::kInt64;
}

auto kernel_for(MapFunction function, DType computed) {
  if (computed == DType::kInt64) return map_int64;
  const bool single = computed == DType::kFloat32;
  if (function >= MapFunction::kSin) return single ? map_costly_float32 : map_costly_float64;
  return single ? map_float32 : map_float64;
}

// Completes `map`, which has only its function and constants. The output may have any strides.
Kernel make_map(const Context& context, Map map, const std::vector<TensorSpec>& inputs,
                const TensorSpec& output) {
  const DType computed = computed_type(map.function, inputs, output.dtype);
  const auto kernel = kernel_for(map.function, computed);
  map.arity = std::ssize(inputs);
  for (int i = 0; i < map.arity; ++i) map.storage[i] = storage_of(inputs[i].dtype);
  map.storage[Map::kOutput] = storage_of(output.dtype);
  lay_out(map, merged_axes(inputs, output), kernel == map_float32 ? kPackSize : 1);
  return [=, grid = flat_grid(context, map.packs)](const KernelArgs& args) {
    Map bound = map;
    std::ranges::copy(args.inputs, bound.inputs);
    bound.output = args.outputs[0];
    launch(context, kernel, grid, bound);
  };
}

Kernel make_copy(const Context& context, const KernelSpec& spec) {
  const TensorSpec& y = spec.outputs[0];
  if (!spec.accumulate) return make_map(context, {MapFunction::kCopy}, spec.inputs, y);
  return [add = make_map(context, {MapFunction::kAdd}, {spec.inputs[0], y}, y)](
             const KernelArgs& args) {
    const std::array<const void*, 2> terms = {args.inputs[0], args.outputs[0]};
    add({terms, args.outputs});
  };
}

Kernel make_scale(const Context& context, const KernelSpec& spec) {
  const Map map = {.function = MapFunction::kScale,
                   .factor = spec.attributes.real("factor"),
                   .shift = spec.attributes.real("shift")};
  return make_map(context, map, spec.inputs, spec.outputs[0]);
}

Kernel make_fill(const Context& context, const KernelSpec& spec) {
  const Map map = {.function = MapFunction::kFill, .shift = spec.attributes.real("value")};
  return make_map(context, map, {}, spec.outputs[0]);
}

Kernel make_size(const Context& context, const KernelSpec& spec) {
  const auto size = static_cast<double>(spec.attributes.integer("size"));
  return make_map(context, {.function = MapFunction::kFill, .shift = size}, {}, spec.outputs[0]);
}

Kernel make_power(const Context& context, const KernelSpec& spec) {
  Map map = {.function = MapFunction::kPower, .exponent = spec.attributes.real("exponent")};
  if (is_small_whole(map.exponent)) map.function = MapFunction::kWholePower;
  if (map.exponent == 0.5) map.function = MapFunction::kSqrt;
  if (map.exponent == -0.5) map.function = MapFunction::kRsqrt;
  return make_map(context, map, spec.inputs, spec.outputs[0]);
}

template <MapFunction Function>
Kernel make_sloped(const Context& context, const KernelSpec& spec) {
  const Map map = {.function = Function, .factor = spec.attributes.real("slope")};
  return make_map(context, map, spec.inputs, spec.outputs[0]);
}

template <MapFunction Function>
Kernel make_bounded(const Context& context, const KernelSpec& spec) {
  const Map map = {.function = Function,
                   .low = spec.attributes.real("low"),
                   .high = spec.attributes.real("high"),
                   .closed = spec.attributes.flag("closed")};
  return make_map(context, map, spec.inputs, spec.outputs[0]);
}

// Each piece is copied to its slice of the output.
Kernel make_concat(const Context& context, const KernelSpec& spec) {
  struct Piece {
    size_t input;
    Bytes offset;
    Kernel copy;
  };
  const TensorSpec& y = spec.outputs[0];
  const int64_t axis = spec.attributes.integer("axis");
  std::vector<Piece> pieces;
  Bytes offset = 0;
  for (size_t input = 0; input < spec.inputs.size(); ++input) {
    const TensorSpec& x = spec.inputs[input];
    if (x.count() == 0) continue;
    pieces.push_back({input, offset,
                      make_map(context, {MapFunction::kCopy}, {x}, {y.dtype, x.shape, y.strides})});
    offset += x.shape[axis] * y.strides[axis] * size_of(y.dtype);
  }
  return [pieces](const KernelArgs& args) {
    for (const Piece& piece : pieces) {
      const std::array<void*, 1> slice = {args.output<std::byte>(0) + piece.offset};
      piece.copy({args.inputs.subspan(piece.input, 1), slice});
    }
  };
}

template <MapFunction Function>
Kernel make_plain(const Context& context, const KernelSpec& spec) {
  return make_map(context, {Function}, spec.inputs, spec.outputs[0]);
}

}  // namespace

std::vector<CudaOp> map_ops() {
  using enum MapFunction;
  return {{"copy", make_copy},
          {"scale", make_scale},
          {"fill", make_fill},
          {"concat", make_concat},
          {"iota", make_plain<kIota>},
          {"cast", make_plain<kCopy>},
          {"add", make_plain<kAdd>},
          {"sub", make_plain<kSub>},
          {"mul", make_plain<kMul>},
          {"div", make_plain<kDiv>},
          {"less", make_plain<kLess>},
          {"equal", make_plain<kEqual>},
          {"where", make_plain<kWhere>},
          {"exp", make_plain<kExp>},
          {"log", make_plain<kLog>},
          {"sqrt", make_plain<kSqrt>},
          {"tanh", make_plain<kTanh>},
          {"erf", make_plain<kErf>},
          {"relu", make_plain<kRelu>},
          {"relu_backward", make_plain<kReluBackward>},
          {"gelu", make_plain<kGelu>},
          {"gelu_backward", make_plain<kGeluBackward>},
          {"abs", make_plain<kAbs>},
          {"minimum", make_plain<kMinimum>},
          {"maximum", make_plain<kMaximum>},
          {"floor_div", make_plain<kFloorDiv>},
          {"sin", make_plain<kSin>},
          {"cos", make_plain<kCos>},
          {"pow", make_plain<kPow>},
          {"rsqrt", make_plain<kRsqrt>},
          {"log1p", make_plain<kLog1p>},
          {"expm1", make_plain<kExpm1>},
          {"floor", make_plain<kFloor>},
          {"round", make_plain<kRound>},
          {"sign", make_plain<kSign>},
          {"sigmoid", make_plain<kSigmoid>},
          {"sigmoid_backward", make_plain<kSigmoidBackward>},
          {"tanh_backward", make_plain<kTanhBackward>},
          {"silu", make_plain<kSilu>},
          {"silu_backward", make_plain<kSiluBackward>},
          {"gelu_tanh", make_plain<kGeluTanh>},
          {"gelu_tanh_backward", make_plain<kGeluTanhBackward>},
          {"softplus", make_plain<kSoftplus>},
          {"softplus_backward", make_plain<kSoftplusBackward>},
          {"size", make_size},
          {"power", make_power},
          {"leaky_relu", make_sloped<kLeakyRelu>},
          {"leaky_relu_backward", make_sloped<kLeakyReluBackward>},
          {"clamp", make_bounded<kClamp>},
          {"clamp_backward", make_bounded<kClampBackward>}};
}

}  // namespace pipefit::cuda
