#include "partition/verify/indices.h"

#include <algorithm>
#include <functional>

#include "ir/error.h"
#include "ir/overloaded.h"
#include "partition/verify/site.h"

namespace pipefit::verifier {
namespace {

void check_index(const std::string& place, std::string_view what, int64_t index, int64_t count) {
  if (index < 0 || index >= count) {
    fail("bad index: {} names {} {}, but there are {}", place, what, index, count);
  }
}

void check_placement(const Program& program, BufferId id) {
  const Buffer& buffer = program.buffers[id];
  const auto name = [&] {
    return fmt::format("stage {}, buffer {} ({} copies of {} bytes at {}, {} apart)", program.stage,
                       buffer_text(program, id), buffer.copies, buffer.size, buffer.offset,
                       buffer.stride);
  };
  const Bytes space = buffer.space == Space::kDevice ? program.arena_bytes : program.pinned_bytes;
  const bool first_fits = buffer.copies >= 1 && buffer.size >= 0 && buffer.offset >= 0 &&
                          buffer.size <= space && buffer.offset <= space - buffer.size;
  const bool is_ring = buffer.copies > 1;
  if (!first_fits ||
      (is_ring && buffer.stride > (space - buffer.size - buffer.offset) / (buffer.copies - 1))) {
    fail("out of bounds: {} is not inside its space of {} bytes", name(), space);
  }
  if (is_ring && buffer.stride < buffer.size) fail("overlap: {} overlaps itself", name());
  if (buffer.offset % kAlignment != 0 || (is_ring && buffer.stride % kAlignment != 0)) {
    fail("misaligned: {} does not start at multiples of {}", name(), kAlignment);
  }
}

void check_instruction(const Program& program, int stage_count, const Instruction& instruction,
                       const std::string& place) {
  const auto operand = [&](const Operand& o) {
    check_index(place, "buffer", o.buffer, std::ssize(program.buffers));
  };
  const auto transfer = [&](const Operand& data, StageId peer) {
    operand(data);
    check_index(place, "stage", peer, stage_count);
    if (peer == program.stage) fail("bad index: {} has its own stage as its peer", place);
  };
  const auto event = [&](const Event& e) {
    if (e.copies < 1) fail("bad index: {} uses a ring of {} events", place, e.copies);
    check_index(place, "event", e.first, program.event_count);
    check_index(place, "event", int64_t{e.first} + e.copies - 1, program.event_count);
  };
  const auto kernel = [&](const RunKernel& k) {
    if (k.op == nullptr) fail("bad instruction: {} has no op", place);
    std::ranges::for_each(k.inputs, operand);
    std::ranges::for_each(k.outputs, operand);
  };
  const auto all_reduce = [&](const AllReduce& a) {
    operand(a.data);
    for (const StageId member : a.stages) check_index(place, "stage", member, stage_count);
    if (std::ranges::adjacent_find(a.stages, std::greater_equal<>()) != a.stages.end() ||
        !std::ranges::binary_search(a.stages, program.stage)) {
      fail("bad index: the stages of {} must ascend and include its own", place);
    }
    if (a.half != AllReduce::Half::kBoth && (a.stages.size() > 1 || !a.all_replicas))
      fail("bad instruction: {} is a half, so it must be over all replicas of one stage", place);
  };

  check_index(place, "lane", static_cast<int>(instruction.lane), kLaneCount);
  std::visit(
      Overloaded{kernel, all_reduce,
                 [&](const Copy& c) {
                   operand(c.from);
                   operand(c.to);
                 },
                 [&](const Send& s) { transfer(s.data, s.to); },
                 [&](const Receive& r) { transfer(r.data, r.from); },
                 [&](const Record& r) { event(r.event); }, [&](const Wait& w) { event(w.event); }},
      instruction.action);
}

void check_tasks(const Program& program) {
  if (program.pause != kNone)
    check_index("the pause", "task", program.pause, std::ssize(program.step));
  for (size_t index = 0; index < program.step.size(); ++index) {
    const Task& task = program.step[index];
    const std::string place = fmt::format("stage {}, task {}", program.stage, index);
    check_index(place, "body", task.body, std::ssize(program.bodies));
    check_index(place, "micro-batch", task.micro_batch,
                program.bodies[task.body].per_micro_batch ? program.micro_batches : 1);
  }
}

// The buffers that the runtime reaches without an instruction.
void check_named_buffers(const Program& program) {
  const auto check = [&](BufferId buffer, std::string_view role, std::string_view name) {
    check_index(fmt::format("stage {}, {} '{}'", program.stage, role, name), "buffer", buffer,
                std::ssize(program.buffers));
  };
  if (program.workspace != kNone) check(program.workspace, "the kernels'", "workspace");
  if (program.host_workspace != kNone) check(program.host_workspace, "the host's", "workspace");
  for (const Port& port : program.inputs) check(port.buffer, "port", port.name);
  for (const auto& [place, port] : program.outputs) check(port.buffer, "port", port.name);
  if (!program.step.empty()) check(program.results.buffer, "port", kResultsPort);
  for (const StoredWeight& weight : program.weights) {
    check(weight.data.buffer, "weight", weight.name);
    if (weight.gradient.buffer != kNone) check(weight.gradient.buffer, "gradient", weight.name);
    for (const StoredState& state : weight.state) check(state.buffer, state.name, weight.name);
  }
}

}  // namespace

void check_indices(const Program& program, StageId stage, int stage_count) {
  if (program.stage != stage) fail("bad index: program {} is for stage {}", stage, program.stage);
  if (program.micro_batches < 1 || program.replicas < 1 || program.event_count < 0) {
    fail("bad index: stage {} has {} micro-batches, {} replicas and {} events", stage,
         program.micro_batches, program.replicas, program.event_count);
  }
  if (program.arena_bytes < 0 || program.pinned_bytes < 0) {
    fail("out of bounds: stage {} has a space of negative size", stage);
  }
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) check_placement(program, id);
  for (const Body& body : program.bodies) {
    for (size_t index = 0; index < body.instructions.size(); ++index) {
      check_instruction(program, stage_count, body.instructions[index],
                        place_in_body(program, body, index));
    }
  }
  check_tasks(program);
  check_named_buffers(program);
}

}  // namespace pipefit::verifier
