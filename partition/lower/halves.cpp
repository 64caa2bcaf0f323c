#include "partition/lower/halves.h"

#include <algorithm>
#include <utility>

#include "ir/op.h"
#include "partition/lower/prepare.h"
#include "partition/lower/simplify.h"

namespace pipefit {
namespace {

bool holds_halves(const Operand& operand) { return is_half(operand.type.dtype); }

Operand temporary_like(Draft& draft, const Operand& operand, DType dtype) {
  const TensorType type{dtype, operand.type.shape};
  std::string name = draft.program.buffers[operand.buffer].name + " in ";
  return dense_operand(draft.add_temporary(name.append(name_of(dtype)), type), type);
}

void swap_last_axes(Operand& x) {
  std::swap(x.type.shape.end()[-2], x.type.shape.back());
  std::swap(x.strides.end()[-2], x.strides.back());
}

// What is broadcast or transposed stays so.
Operand converted(Draft& draft, Body& body, const Operand& x, DType dtype,
                  const std::string& path) {
  const size_t rank = x.strides.size();
  Operand from = x;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (x.strides[axis] == 0) from.type.shape[axis] = 1;
  }
  const bool is_transposed = rank >= 2 && x.strides[rank - 2] == 1 && x.strides.back() != 1;
  if (is_transposed) swap_last_axes(from);
  const std::optional<Operand> ready = prepared(draft, from, dtype);
  Operand to = ready ? *ready : temporary_like(draft, from, dtype);
  if (!ready) body.instructions.push_back({Lane::kCompute, conversion(from, to, path)});
  if (is_transposed) swap_last_axes(to);
  to.type.shape = x.type.shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (x.strides[axis] == 0) to.strides[axis] = 0;
  }
  return to;
}

}  // namespace

void append_kernel(Draft& draft, Body& body, RunKernel kernel) {
  const bool takes_halves = kernel.op->name == "matmul" && kernel.attributes.has(kFactorType);
  const bool has_halves = std::ranges::any_of(kernel.inputs, holds_halves) ||
                          std::ranges::any_of(kernel.outputs, holds_halves);
  std::vector<Instruction> after;
  if (has_halves && is_fusible(kernel)) {
    kernel = as_chain(std::move(kernel));
  } else if (has_halves || takes_halves) {
    for (size_t i = 0; i < kernel.inputs.size(); ++i) {
      Operand& input = kernel.inputs[i];
      DType wanted = holds_halves(input) ? DType::kFloat32 : input.type.dtype;
      if (takes_halves && i < kernel.op->factors) wanted = kernel.attributes.dtype(kFactorType);
      if (input.type.dtype != wanted) input = converted(draft, body, input, wanted, kernel.path);
    }
    for (Operand& output : kernel.outputs) {
      if (takes_halves || !holds_halves(output)) continue;
      const Operand half = std::exchange(output, temporary_like(draft, output, DType::kFloat32));
      after.push_back({Lane::kCompute, conversion(output, half, kernel.path)});
    }
  }
  body.instructions.push_back({Lane::kCompute, std::move(kernel)});
  std::ranges::move(after, std::back_inserter(body.instructions));
}

}  // namespace pipefit
