#include "partition/lower/simplify.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/ops/fused.h"
#include "ir/overloaded.h"

namespace pipefit {
namespace {

bool is_chain(const RunKernel& kernel) { return kernel.op->name == "fused"; }

FusedSteps steps_of(const RunKernel& kernel) {
  if (is_chain(kernel)) return fused_steps(kernel.attributes);
  std::vector<int> operands(kernel.inputs.size());
  std::iota(operands.begin(), operands.end(), 0);
  return {{kernel.op, kernel.attributes, operands, kernel.outputs[0].type.dtype}};
}

// `second` has one step, and reads the result of `first`.
std::optional<RunKernel> joined(const RunKernel& first, const RunKernel& second) {
  FusedSteps steps = steps_of(first);
  FusedStep step = steps_of(second).front();
  std::vector<Operand> inputs = first.inputs;
  for (int& operand : step.operands) {
    const Operand& input = second.inputs[operand];
    if (input.buffer == first.outputs[0].buffer) {
      if (input != first.outputs[0]) return std::nullopt;
      operand = FusedStep::kLastResult;
      continue;
    }
    operand = static_cast<int>(std::ranges::find(inputs, input) - inputs.begin());
    if (operand == std::ssize(inputs)) inputs.push_back(input);
  }
  steps.push_back(std::move(step));
  if (steps.size() > kMostFusedSteps || inputs.size() > kMostFusedInputs) return std::nullopt;
  return RunKernel{.op = &find_op("fused"),
                   .attributes = fused_attributes(steps),
                   .inputs = std::move(inputs),
                   .outputs = second.outputs,
                   .path = second.path};
}

RunKernel* computing(Instruction& instruction) {
  return instruction.lane == Lane::kCompute ? std::get_if<RunKernel>(&instruction.action) : nullptr;
}

// Times count the instructions of all bodies.
struct Uses {
  bool is_temporary = false;
  bool by_others = false;  // Than the kernels of the compute lane.
  int writes = 0, reads = 0;
  int last_read = kNone;

  bool is_plain() const { return is_temporary && !by_others && writes == 1; }
};

class Simplifier {
 public:
  explicit Simplifier(Draft& draft)
      : program_(draft.program), uses_(program_.buffers.size()), renamed_(uses_.size()) {
    for (const BufferId id : draft.temporaries) uses_[id].is_temporary = true;
    std::iota(renamed_.begin(), renamed_.end(), 0);
    for (Body& body : program_.bodies) {
      for (Instruction& instruction : body.instructions) note(instruction, time_++);
    }
  }

  void run() {
    time_ = 0;
    for (Body& body : program_.bodies) drop_repeats(body);
    for (Body& body : program_.bodies) {
      if (body.per_micro_batch) fuse(body);
    }
  }

 private:
  void note(const Instruction& instruction, int time) {
    const auto by_others = [&](const Operand& operand) { uses_[operand.buffer].by_others = true; };
    const auto kernel = [&](const RunKernel& call) {
      for (const Operand& input : call.inputs) {
        ++uses_[input.buffer].reads;
        uses_[input.buffer].last_read = time;
      }
      for (const Operand& output : call.outputs) ++uses_[output.buffer].writes;
      if (instruction.lane == Lane::kCompute) return;
      std::ranges::for_each(call.inputs, by_others);
      std::ranges::for_each(call.outputs, by_others);
    };
    std::visit(Overloaded{kernel,
                          [&](const Copy& copy) {
                            by_others(copy.from);
                            by_others(copy.to);
                            ++uses_[copy.to.buffer].writes;
                          },
                          [](const Record&) {}, [](const Wait&) {},
                          [&](const auto& transfer) { by_others(transfer.data); }},
               instruction.action);
  }

  // What a body reads of these does not change while it runs.
  bool is_steady(const Operand& input) const {
    const Uses& uses = uses_[input.buffer];
    return (uses.is_temporary && uses.writes == 1) || program_.buffers[input.buffer].is_state();
  }

  bool may_be_shared(const RunKernel& kernel) const {
    const auto is_plain = [&](const Operand& output) { return uses_[output.buffer].is_plain(); };
    return !kernel.accumulate && !kernel.inputs.empty() &&
           std::ranges::all_of(kernel.outputs, is_plain) &&
           std::ranges::all_of(kernel.inputs, [&](const Operand& x) { return is_steady(x); });
  }

  // The earlier results must be live up to now, or sharing them would take memory.
  bool repeats(const RunKernel& kernel, const RunKernel& earlier) const {
    const auto is_live = [&](const Operand& x) { return uses_[x.buffer].last_read >= time_ - 1; };
    return kernel.op == earlier.op && std::ranges::all_of(earlier.outputs, is_live) &&
           kernel.inputs == earlier.inputs && kernel.attributes == earlier.attributes &&
           std::ranges::equal(kernel.outputs, earlier.outputs, {}, &Operand::type, &Operand::type);
  }

  void release(BufferId id) { program_.buffers[id].size = 0; }

  void share(const RunKernel& kernel, const RunKernel& earlier) {
    for (const Operand& input : kernel.inputs) --uses_[input.buffer].reads;
    for (size_t i = 0; i < kernel.outputs.size(); ++i) {
      const BufferId gone = kernel.outputs[i].buffer, kept = earlier.outputs[i].buffer;
      renamed_[gone] = kept;
      uses_[kept].reads += uses_[gone].reads;
      uses_[kept].last_read = std::max(uses_[kept].last_read, uses_[gone].last_read);
      release(gone);
    }
  }

  void drop_repeats(Body& body) {
    std::vector<Instruction> kept;
    kept.reserve(body.instructions.size());
    std::multimap<BufferId, size_t> by_first_input;
    const auto stays = [&](RunKernel& kernel) {
      for (Operand& input : kernel.inputs) input.buffer = renamed_[input.buffer];
      if (!body.per_micro_batch || !may_be_shared(kernel)) return true;
      auto [next, end] = by_first_input.equal_range(kernel.inputs[0].buffer);
      for (int tries = 0; next != end && tries < kMostTries; ++tries) {
        const RunKernel& earlier = *computing(kept[(--end)->second]);
        if (!repeats(kernel, earlier)) continue;
        share(kernel, earlier);
        return false;
      }
      by_first_input.emplace(kernel.inputs[0].buffer, kept.size());
      return true;
    };
    for (Instruction& instruction : body.instructions) {
      RunKernel* kernel = computing(instruction);
      if (!kernel || stays(*kernel)) kept.push_back(std::move(instruction));
      ++time_;
    }
    body.instructions = std::move(kept);
  }

  bool passes_only_to(const RunKernel& first, const RunKernel& second) const {
    const BufferId between = first.outputs[0].buffer;
    const Uses& uses = uses_[between];
    return uses.is_plain() && uses.reads > 0 &&
           uses.reads == std::ranges::count(second.inputs, between, &Operand::buffer);
  }

  void fuse(Body& body) {
    std::vector<Instruction> kept;
    kept.reserve(body.instructions.size());
    for (Instruction& instruction : body.instructions) {
      RunKernel* first = kept.empty() ? nullptr : computing(kept.back());
      const RunKernel* second = computing(instruction);
      if (first && second && passes_only_to(*first, *second) && is_fusible(*first) &&
          is_fusible(*second)) {
        if (std::optional<RunKernel> both = joined(*first, *second)) {
          release(first->outputs[0].buffer);
          *first = std::move(*both);
          continue;
        }
      }
      kept.push_back(std::move(instruction));
    }
    body.instructions = std::move(kept);
  }

  // Many weights share a buffer, and a repeat follows soon.
  static constexpr int kMostTries = 8;

  Program& program_;
  std::vector<Uses> uses_;
  std::vector<BufferId> renamed_;
  int time_ = 0;
};

}  // namespace

bool is_fusible(const RunKernel& kernel) {
  return is_chain(kernel) || (!kernel.accumulate && is_float(kernel.outputs[0].type.dtype) &&
                              can_fuse(*kernel.op, kernel.attributes));
}

RunKernel as_chain(RunKernel fusible) {
  fusible.attributes = fused_attributes(steps_of(fusible));
  fusible.op = &find_op("fused");
  return fusible;
}

void simplify(Draft& draft) { Simplifier(draft).run(); }

}  // namespace pipefit
