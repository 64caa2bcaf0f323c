// Element-wise ops and their chains, fill, size, iota and concat.

#include "kernels/cuda/map.h"

#include <algorithm>
#include <array>

#include "ir/ops/functions.h"
#include "ir/ops/fused.h"
#include "kernels/cuda/device/map.h"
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

// The output may have any strides.
Map map_of(const std::vector<TensorSpec>& inputs, const TensorSpec& output, int64_t pack_size) {
  Map map = {.arity = static_cast<int>(inputs.size())};
  for (int i = 0; i < map.arity; ++i) map.storage[i] = storage_of(inputs[i].dtype);
  map.storage[Map::kOutput] = storage_of(output.dtype);
  lay_out(map, merged_axes(inputs, output), pack_size);
  return map;
}

void bind(Map& map, const KernelArgs& args) {
  std::ranges::copy(args.inputs, map.inputs);
  map.output = args.outputs[0];
}

Kernel make_map(const Context& context, const MapStep& step, const std::vector<TensorSpec>& inputs,
                const TensorSpec& output) {
  const auto kernel = kernel_for(step.function, computed_type(step.function, inputs, output.dtype));
  Map map = map_of(inputs, output, kernel == map_float32 ? kPackSize : 1);
  map.step = step;
  return [=, grid = flat_grid(context, map.packs)](const KernelArgs& args) {
    Map bound = map;
    bind(bound, args);
    launch(context, kernel, grid, bound);
  };
}

Kernel make_accumulation(const Context& context, const KernelSpec& spec) {
  const TensorSpec& y = spec.outputs[0];
  return [add = make_map(context, {MapFunction::kAdd}, {spec.inputs[0], y}, y)](
             const KernelArgs& args) {
    const std::array<const void*, 2> terms = {args.inputs[0], args.outputs[0]};
    add({terms, args.outputs});
  };
}

using enum MapFunction;

struct NamedFunction {
  std::string_view op;
  MapFunction function;
};

constexpr auto kFunctions =
    std::to_array<NamedFunction>({{"iota", kIota},
                                  {"cast", kCopy},
                                  {"add", kAdd},
                                  {"sub", kSub},
                                  {"mul", kMul},
                                  {"div", kDiv},
                                  {"less", kLess},
                                  {"equal", kEqual},
                                  {"where", kWhere},
                                  {"exp", kExp},
                                  {"log", kLog},
                                  {"sqrt", kSqrt},
                                  {"tanh", kTanh},
                                  {"erf", kErf},
                                  {"relu", kRelu},
                                  {"relu_backward", kReluBackward},
                                  {"gelu", kGelu},
                                  {"gelu_backward", kGeluBackward},
                                  {"abs", kAbs},
                                  {"minimum", kMinimum},
                                  {"maximum", kMaximum},
                                  {"floor_div", kFloorDiv},
                                  {"sin", kSin},
                                  {"cos", kCos},
                                  {"pow", kPow},
                                  {"atan", kAtan},
                                  {"rsqrt", kRsqrt},
                                  {"log1p", kLog1p},
                                  {"expm1", kExpm1},
                                  {"floor", kFloor},
                                  {"round", kRound},
                                  {"sign", kSign},
                                  {"sigmoid", kSigmoid},
                                  {"sigmoid_backward", kSigmoidBackward},
                                  {"tanh_backward", kTanhBackward},
                                  {"silu", kSilu},
                                  {"silu_backward", kSiluBackward},
                                  {"gelu_tanh", kGeluTanh},
                                  {"gelu_tanh_backward", kGeluTanhBackward},
                                  {"softplus", kSoftplus},
                                  {"softplus_backward", kSoftplusBackward},
                                  {"leaky_relu", kLeakyRelu},
                                  {"leaky_relu_backward", kLeakyReluBackward},
                                  {"clamp", kClamp},
                                  {"clamp_backward", kClampBackward},
                                  {"copy", kCopy},
                                  {"scale", kScale},
                                  {"fill", kFill},
                                  {"size", kFill},
                                  {"power", kPower}});

MapStep step_of(std::string_view op, const Attributes& attributes) {
  MapStep step = {std::ranges::find(kFunctions, op, &NamedFunction::op)->function};
  if (op == "scale") {
    step.factor = attributes.real("factor");
    step.shift = attributes.real("shift");
  } else if (step.function == kFill) {
    step.shift =
        op == "size" ? static_cast<double>(attributes.integer("size")) : attributes.real("value");
  } else if (op == "power") {
    step.exponent = attributes.real("exponent");
    if (is_small_whole(step.exponent)) step.function = kWholePower;
    if (std::abs(step.exponent) == 0.5) step.function = step.exponent > 0 ? kSqrt : kRsqrt;
  } else if (op.starts_with("leaky_relu")) {
    step.factor = attributes.real("slope");
  } else if (op.starts_with("clamp")) {
    step.low = attributes.real("low");
    step.high = attributes.real("high");
    step.closed = attributes.flag("closed");
  }
  return step;
}

Kernel make_one_step(const Context& context, const KernelSpec& spec) {
  if (spec.accumulate) return make_accumulation(context, spec);
  return make_map(context, step_of(spec.op, spec.attributes), spec.inputs, spec.outputs[0]);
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

}  // namespace

Kernel make_fused(const Context& context, const KernelSpec& spec) {
  static_assert(kMostFusedSteps == MapChain::kMostLinks && kMostFusedInputs == Map::kMostInputs);
  const bool is_wide = spec.outputs[0].dtype == DType::kFloat64;
  MapChain chain = {map_of(spec.inputs, spec.outputs[0], is_wide ? 1 : kPackSize)};
  for (const FusedStep& step : fused_steps(spec.attributes)) {
    chain.links[chain.count++] = {step_of(step.op->name, step.attributes), step.operands.front(),
                                  step.operands.back(), storage_of(step.dtype)};
  }
  return [=, grid = flat_grid(context, chain.map.packs)](const KernelArgs& args) {
    MapChain bound = chain;
    bind(bound.map, args);
    launch(context, is_wide ? chain_float64 : chain_float32, grid, bound);
  };
}

std::vector<CudaOp> map_ops() {
  std::vector<CudaOp> ops = {{"concat", make_concat}, {"fused", make_fused}};
  for (const NamedFunction& named : kFunctions) ops.push_back({named.op, make_one_step});
  return ops;
}

}  // namespace pipefit::cuda
