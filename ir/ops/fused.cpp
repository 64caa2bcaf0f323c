#include "ir/ops/fused.h"

#include <algorithm>
#include <cctype>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/functions.h"

namespace pipefit {
namespace {

// An attribute's name is its step's digit, one of these, and the name of an op or of an attribute.
constexpr char kOperands = ' ', kResultType = ':', kOwnAttribute = '.';
static_assert(kMostFusedSteps <= 10);

Types infer_fused(const Signature& s) {
  const FusedSteps steps = fused_steps(s.attributes);
  require(!steps.empty() && steps.size() <= kMostFusedSteps, "it has too few or too many steps");
  const TensorType result = {steps.back().dtype, s.inputs[0].shape};
  for (const TensorType& input : s.inputs) {
    require(is_float(input.dtype) && input.shape == result.shape &&
                (input.dtype == DType::kFloat64) == (result.dtype == DType::kFloat64),
            "the inputs must be floats of one shape, and all float64 or none");
  }
  int least = 0;
  for (const FusedStep& step : steps) {
    const auto exists = [&](int operand) {
      return operand >= least && operand < std::ssize(s.inputs);
    };
    require(step.op != nullptr && can_fuse(*step.op, step.attributes) &&
                step.operands.size() == step.op->arity.least &&
                std::ranges::all_of(step.operands, exists),
            "a step is not element-wise, or lacks an operand");
    least = FusedStep::kLastResult;
  }
  return {result};
}

Tensors decompose_fused(const Call& c) {
  const DType wide = is_half(c.inputs[0].dtype()) ? DType::kFloat32 : c.inputs[0].dtype();
  Tensor last;
  for (const FusedStep& step : fused_steps(c.attributes)) {
    Tensors operands;
    for (const int operand : step.operands)
      operands.push_back(cast(operand == FusedStep::kLastResult ? last : c.inputs[operand], wide));
    last = cast(c.builder.apply_one(step.op->name, operands, step.attributes), step.dtype);
  }
  return {last};
}

}  // namespace

std::vector<Op> fused_ops() {
  Op op{.name = "fused",
        .arity = {1, kMostFusedInputs},
        .infer = infer_fused,
        .accepts = any_layout,
        .works_along = along_no_axis,
        .decompose = decompose_fused};
  for (size_t input = 0; input < kMostFusedInputs; ++input)
    op.overwrites.push_back({.input = input});
  return {op};
}

// The costly functions are left out, since their registers would slow every chain on a GPU.
bool can_fuse(const Op& op, const Attributes& attributes) {
  constexpr std::array<std::string_view, 9> kOthers = {
      "sin", "cos", "pow", "cast", "where", "less", "equal", "floor_div", "fused"};
  if (op.view || op.accepts != any_layout || op.works_along != along_no_axis ||
      op.overwrites.empty() || std::ranges::count(kOthers, op.name) > 0) {
    return false;
  }
  return op.name != "power" || is_small_whole(attributes.real("exponent"));
}

Attributes fused_attributes(const FusedSteps& steps) {
  Attributes attributes;
  char digit = '0';
  for (const FusedStep& step : steps) {
    attributes.set_dims(std::string{digit, kOperands}.append(step.op->name),
                        {step.operands.begin(), step.operands.end()});
    attributes.set_dtype(std::string{digit, kResultType}, step.dtype);
    for (const auto& [name, value] : step.attributes.all())
      attributes.set(std::string{digit, kOwnAttribute} + name, value);
    ++digit;
  }
  return attributes;
}

FusedSteps fused_steps(const Attributes& attributes) {
  FusedSteps steps;
  for (const auto& [name, value] : attributes.all()) {
    if (name.size() < 2 || !std::isdigit(static_cast<unsigned char>(name[0]))) continue;
    steps.resize(name[0] - '0' + 1);  // The names are sorted.
    FusedStep& step = steps.back();
    if (name[1] == kOperands) {
      step.op = &find_op(name.substr(2));
      const Extents operands = attributes.integers(name);
      step.operands.assign(operands.begin(), operands.end());
    } else if (name[1] == kResultType) {
      step.dtype = attributes.dtype(name);
    } else {
      step.attributes.set(name.substr(2), value);
    }
  }
  return steps;
}

Attributes conversion_to(DType dtype) {
  return fused_attributes({{.op = &find_op("copy"), .operands = {0}, .dtype = dtype}});
}

}  // namespace pipefit
