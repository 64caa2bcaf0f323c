#include "partition/lower/prepare.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/ops/matmul.h"

namespace pipefit {
namespace {

constexpr int kLeastMicroBatches = 4;
constexpr int kArenaShare = 4;  // A gain of a few percent is worth no more than this part.

}  // namespace

std::vector<Bytes> room_to_prepare(const Problem& problem, const Plan& plan) {
  if (!plan.fits() || !plan.trains() || plan.partition.micro_batches < kLeastMicroBatches)
    return {};
  std::vector<Bytes> room(plan.stages.size());
  for (StageId id = 0; id < std::ssize(room); ++id) {
    if (is_half(problem.training.precision) || packs_panels(problem, plan.partition.stages[id]))
      room[id] = std::min(plan.headroom(id), plan.programs[id].arena_bytes / kArenaShare);
  }
  return std::ranges::max(room) > 0 ? room : std::vector<Bytes>();
}

// Fixed sizes run on code from oneDNN, which has panels of its own and rounds differently.
bool packs_panels(const Problem& problem, const Stage& stage) {
  const auto varies = [](const auto& range) { return range.second.least < range.second.most; };
  return problem.cluster[stage.ranks.front()].kind.is_cpu() &&
         std::ranges::any_of(problem.job.ranges, varies);
}

std::optional<Operand> prepared(Draft& draft, const Operand& x, DType dtype) {
  const Buffer& home = draft.program.buffers[x.buffer];
  if (!home.is_state() || home.space != Space::kDevice || !x.offset.is_constant() ||
      !std::ranges::all_of(x.type.shape, &Dim::is_constant)) {
    return std::nullopt;
  }
  Draft::Preparation& preparation = draft.preparation;
  for (const Instruction& instruction : preparation.body.instructions) {
    const auto& kernel = std::get<RunKernel>(instruction.action);
    if (kernel.inputs[0] == x && kernel.outputs[0].type.dtype == dtype) return kernel.outputs[0];
  }
  const TensorType type{dtype, x.type.shape};
  const Bytes size = round_up(type.bytes({}), kAlignment);
  if (size == 0 || size > preparation.room) return std::nullopt;
  preparation.room -= size;
  Operand result = draft.add_total("a prepared weight", type);
  preparation.body.instructions.push_back({Lane::kCompute, conversion(x, result, "weights")});
  return result;
}

void use_panels(Draft& draft, RunKernel& kernel) {
  if (!draft.preparation.packs_panels || kernel.op->name != "matmul") return;
  Operand b = kernel.inputs[1];
  const Shape& shape = b.type.shape;
  if (b.type.dtype != DType::kFloat32 || shape.size() != 2 || !shape[1].is_constant() ||
      shape[1].constant() % kPanelColumns != 0)
    return;
  b.type.shape = {shape[1].constant() / kPanelColumns, shape[0], kPanelColumns};
  b.strides.insert(b.strides.begin(), b.strides[1] * kPanelColumns);
  if (const std::optional<Operand> panels = prepared(draft, b, b.type.dtype)) {
    kernel.inputs[1] = *panels;
    kernel.attributes.set_dim(kPanels, 1);
  }
}

}  // namespace pipefit
