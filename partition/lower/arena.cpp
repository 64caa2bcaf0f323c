#include "partition/lower/arena.h"

#include <algorithm>
#include <numeric>

#include "ir/op.h"
#include "partition/lower/pack.h"

namespace pipefit {
namespace {

// The temporaries of a stage, on a time line that runs once through each body. Those that overwrite
// one another share an interval.
struct Liveness {
  std::vector<Interval> intervals;
  std::vector<BufferId> first_buffer;  // For each interval.
  std::vector<int> interval_of;        // For each buffer; kNone unless it is a temporary.
  int duration = 0;
};

template <class Visit>
void for_each_instruction(const Program& program, const Visit& visit) {
  int time = 0;
  for (const Body& body : program.bodies) {
    for (const Instruction& instruction : body.instructions) visit(instruction, time++);
  }
}

int start_of(const Program& program, BodyId body) {
  int time = 0;
  for (BodyId id = 0; id < body; ++id) time += std::ssize(program.bodies[id].instructions);
  return time;
}

// For each buffer, the last time at which a kernel or a copy uses it.
std::vector<int> last_uses(const Program& program) {
  std::vector<int> last(program.buffers.size(), kNone);
  for_each_instruction(program, [&](const Instruction& instruction, int time) {
    if (const auto* kernel = std::get_if<RunKernel>(&instruction.action)) {
      for (const Operand& operand : kernel->inputs) last[operand.buffer] = time;
      for (const Operand& operand : kernel->outputs) last[operand.buffer] = time;
    } else if (const auto* copy = std::get_if<Copy>(&instruction.action)) {
      last[copy->from.buffer] = last[copy->to.buffer] = time;
    }
  });
  return last;
}

// Whether the two cover the same bytes of a whole buffer, at every size of micro-batch.
bool can_overwrite(const Program& program, const RunKernel& kernel, const Op::Overwrite& pair) {
  if (pair.input >= kernel.inputs.size()) return false;
  const Operand& input = kernel.inputs[pair.input];
  const Operand& output = kernel.outputs[pair.output];
  return input.offset == 0 && is_dense(input.type.shape, input.strides) &&
         input.type.shape == output.type.shape &&
         size_of(input.type.dtype) == size_of(output.type.dtype) &&
         program.buffers[input.buffer].size == program.buffers[output.buffer].size &&
         std::ranges::count(kernel.inputs, input.buffer, &Operand::buffer) == 1;
}

Liveness find_liveness(const Draft& draft) {
  const Program& program = draft.program;
  const std::vector<int> last = last_uses(program);
  std::vector<bool> temporary(program.buffers.size());
  for (const BufferId id : draft.temporaries) temporary[id] = true;

  Liveness live{.interval_of = std::vector<int>(program.buffers.size(), kNone)};
  const auto begin = [&](BufferId id, int time) {
    if (!temporary[id] || live.interval_of[id] != kNone) return;
    live.interval_of[id] = std::ssize(live.intervals);
    live.intervals.push_back({round_up(program.buffers[id].size, kAlignment), time, last[id]});
    live.first_buffer.push_back(id);
  };
  for_each_instruction(program, [&](const Instruction& instruction, int time) {
    live.duration = time + 1;
    if (const auto* copy = std::get_if<Copy>(&instruction.action)) begin(copy->to.buffer, time);
    const auto* kernel = std::get_if<RunKernel>(&instruction.action);
    if (!kernel) return;
    for (const Op::Overwrite& pair : kernel->op->overwrites) {
      if (!can_overwrite(program, *kernel, pair)) continue;
      const BufferId from = kernel->inputs[pair.input].buffer;
      const BufferId to = kernel->outputs[pair.output].buffer;
      if (temporary[from] && temporary[to] && last[from] == time && live.interval_of[to] == kNone) {
        live.interval_of[to] = live.interval_of[from];
        live.intervals[live.interval_of[to]].last = last[to];
      }
    }
    for (const Operand& output : kernel->outputs) begin(output.buffer, time);
  });
  return live;
}

// While one micro-batch goes through its peak, the others in flight hold what they keep.
void add_temporaries_at_peak(const Program& program, const Liveness& live, int in_flight,
                             Peak& peak) {
  std::vector<Bytes> bytes(live.duration + 1);
  for (const Interval& interval : live.intervals) {
    bytes[interval.first] += interval.size;
    bytes[interval.last + 1] -= interval.size;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  const auto time = std::ranges::max_element(bytes) - bytes.begin();
  for (size_t i = 0; i < live.intervals.size(); ++i) {
    const Interval& interval = live.intervals[i];
    const int copies = (interval.kept ? in_flight - 1 : 0) +
                       (interval.first <= time && time <= interval.last ? 1 : 0);
    if (copies == 0) continue;
    peak.bytes += copies * interval.size;
    peak.activations.push_back(
        {program.buffers[live.first_buffer[i]].name, copies * interval.size});
  }
}

}  // namespace

Peak place_buffers(LoweredStage& stage, int in_flight) {
  Program& program = stage.draft.program;
  Liveness live = find_liveness(stage.draft);
  const int backward_start = start_of(program, stage.backward);
  for (Interval& interval : live.intervals) {
    interval.kept =
        in_flight > 1 && interval.first < backward_start && backward_start <= interval.last;
  }

  Peak peak;
  std::vector<BufferId> order(program.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](BufferId id) { return program.buffers[id].lifetime == Lifetime::kRun; });
  for (const BufferId id : order) {
    if (live.interval_of[id] != kNone) continue;
    Buffer& buffer = program.buffers[id];
    Bytes& end = buffer.space == Space::kDevice ? program.arena_bytes : program.pinned_bytes;
    buffer.offset = end;
    buffer.stride = round_up(buffer.size, kAlignment);
    end = checked_add(end, checked_multiply(buffer.stride, buffer.copies));
    if (buffer.value != kNone)
      peak.activations.push_back({buffer.name + ", in transit", end - buffer.offset});
  }
  peak.bytes = program.arena_bytes;
  add_temporaries_at_peak(program, live, in_flight, peak);

  const Packing packing = pack_intervals(live.intervals);
  const Bytes other_slots = checked_multiply(packing.slot, in_flight - 1);
  for (const BufferId id : stage.draft.temporaries) {
    Buffer& buffer = program.buffers[id];
    const Bytes offset = packing.offsets[live.interval_of[id]];
    const bool in_slot = offset < packing.slot;
    buffer.offset = program.arena_bytes + offset + (in_slot ? 0 : other_slots);
    buffer.copies = in_slot ? in_flight : 1;
    buffer.stride = in_slot ? packing.slot : 0;
  }
  program.arena_bytes += other_slots + packing.end;
  return peak;
}

}  // namespace pipefit
