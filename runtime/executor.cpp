#include "runtime/executor.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/overloaded.h"

namespace pipefit {
namespace {

// The arena is cleared by copies of this size.
constexpr Bytes kZerosBytes = kMiB;

// What is offloaded can be hundreds of GB, and work on it prepares no library.
bool is_rehearsed(const BoundInstruction& instruction) {
  return std::visit(Overloaded{
                        [&](const BoundKernel&) { return instruction.lane != Lane::kHost; },
                        [](const BoundCopy& copy) {
                          return copy.to.buffer->space == Space::kDevice ||
                                 copy.to.buffer->purpose == Purpose::kActivations;
                        },
                        [](const Record&) { return true; },
                        [](const Wait&) { return true; },
                        [](const auto& /*transfer*/) { return false; },
                    },
                    instruction.action);
}

bool is_event(const BoundInstruction& instruction) {
  return std::holds_alternative<Record>(instruction.action) ||
         std::holds_alternative<Wait>(instruction.action);
}

bool uses_compute_lane(const Body& body) {
  return std::ranges::find(body.instructions, Lane::kCompute, &Instruction::lane) !=
         body.instructions.end();
}

}  // namespace

Executor::Executor(const Program& program, Placement placement, Device& device,
                   Transport& transport)
    : Executor(program, std::move(placement), device, transport,
               device.allocate({program.arena_bytes, program.pinned_bytes, program.event_count})) {}

Executor::Executor(const Program& program, const Executor& first)
    : Executor(program, first.placement_, first.device_, first.transport_, first.memory_) {}

Executor::Executor(const Program& program, Placement placement, Device& device,
                   Transport& transport, Device::Memory memory)
    : program_(program),
      placement_(std::move(placement)),
      device_(device),
      transport_(transport),
      memory_(memory),
      binder_(program, placement_, device, memory),
      workspace_(workspace(program.workspace)),
      host_workspace_(workspace(program.host_workspace)) {}

std::byte* Executor::workspace(BufferId buffer) const {
  return buffer == kNone ? nullptr : binder_.whole(buffer).data();
}

std::span<std::byte> Executor::port(const Port& port, int micro_batch) const {
  if (port.buffer == kNone || program_.buffers.at(port.buffer).space != Space::kPinned) {
    fail("the port '{}' has no pinned buffer on stage {}", port.name, program_.stage);
  }
  if (micro_batch < 0 || micro_batch >= program_.micro_batches) {
    fail("there is no micro-batch {} in a step of {}", micro_batch, program_.micro_batches);
  }
  return binder_.whole(port.buffer, micro_batch);
}

void Executor::rehearse(const Bindings& sizes) {
  std::vector<Bindings> micro_batches(program_.micro_batches, sizes);
  for (Bindings& empty : std::span(micro_batches).subspan(1)) empty[kBatch] = 0;
  run(micro_batches, Mode::kRehearsal);
}

void Executor::join_kernels(std::span<const Bindings> micro_batches) {
  if (device_.joins_kernels()) stretches_ = Stretches(program_, binder_, device_, micro_batches);
}

Seconds Executor::run_step(std::span<const Bindings> micro_batches,
                           const std::function<bool()>& may_update, Portion portion) {
  return run(micro_batches, Mode::kStep, portion, may_update);
}

Seconds Executor::run_trial(std::span<const Bindings> micro_batches, Portion portion) {
  return run(micro_batches, Mode::kTrial, portion);
}

void Executor::run_inspected(std::span<const Bindings> micro_batches, const Inspector& inspector) {
  run(micro_batches, Mode::kStep, Portion::kWhole, [] { return false; }, inspector);
}

std::string Executor::current_task() const {
  const int number = reached_;
  if (number == kNone) return "";
  const Task& task = program_.step[number];
  const Body& body = program_.bodies[task.body];
  if (!body.per_micro_batch) return body.name;
  return fmt::format("{}, micro-batch {}", body.name, task.micro_batch + 1);
}

Seconds Executor::run(std::span<const Bindings> micro_batches, Mode mode, Portion portion,
                      const std::function<bool()>& may_update, const Inspector& inspector) {
  if (std::ssize(micro_batches) != program_.micro_batches) {
    fail("a step of this plan has {} micro-batches, not {}", program_.micro_batches,
         micro_batches.size());
  }
  // Held until the lanes are idle, since the cache may drop them sooner.
  std::vector<std::shared_ptr<const BoundSizes>> bound;
  bound.reserve(micro_batches.size());
  const Dropout dropout = mode == Mode::kTrial ? Dropout::kOff : Dropout::kOn;
  for (const Bindings& sizes : micro_batches)
    bound.push_back(binder_.micro_batch_sizes(sizes, dropout));

  const Seconds before = device_.kernel_seconds();
  const bool joins = mode == Mode::kStep && device_.joins_kernels();
  const int first = portion == Portion::kFromPause ? program_.pause : 0;
  const int64_t end = portion == Portion::kToPause ? program_.pause : std::ssize(program_.step);
  try {
    for (int number = first; number < end; ++number) {
      const Task& task = program_.step[number];
      const Body& body = program_.bodies.at(task.body);
      if (body.updates && mode == Mode::kTrial) break;
      if (body.updates && may_update) {
        device_.synchronize();
        if (!may_update()) break;
      }
      if (body.only_in_trial && mode == Mode::kStep) continue;
      if (uses_compute_lane(body)) device_.announce(reached_, number);
      const BoundSizes& sizes =
          body.per_micro_batch ? *bound.at(task.micro_batch) : binder_.fixed_sizes();
      const Bindings& given = micro_batches[task.micro_batch];
      if (inspector) {
        inspect_task(number, sizes, given, inspector);
      } else {
        run_task(number, sizes, joins ? stretches_.of(number, given) : std::span<const Stretch>(),
                 mode);
      }
    }
  } catch (...) {
    device_.abandon();
    throw;
  }
  device_.synchronize();
  reached_ = kNone;
  return device_.kernel_seconds() - before;
}

void Executor::inspect_task(int number, const BoundSizes& sizes, const Bindings& given,
                            const Inspector& inspector) {
  const Task& task = program_.step[number];
  const std::vector<BoundInstruction>& body = binder_.body(task.body);
  for (int index = 0; index < std::ssize(body); ++index) {
    const BoundInstruction& next = body[index];
    const Site site{next.lane, next.label.c_str(), number, index};
    if (is_event(next)) issue(site, next, sizes, task.micro_batch);
    if (is_event(next) || !sizes.has_examples) continue;
    const Instruction& instruction = program_.bodies[task.body].instructions[index];
    inspector({task, instruction, given, false});
    issue(site, next, sizes, task.micro_batch);
    device_.synchronize();
    inspector({task, instruction, given, true});
  }
}

void Executor::run_task(int number, const BoundSizes& sizes, std::span<const Stretch> stretches,
                        Mode mode) {
  const Task& task = program_.step[number];
  const std::vector<BoundInstruction>& body = binder_.body(task.body);
  for (int index = 0; index < std::ssize(body); ++index) {
    const BoundInstruction& next = body[index];
    const Site site{next.lane, next.label.c_str(), number, index};
    if (!stretches.empty() && stretches.front().first == index) {
      device_.launch(site, *stretches.front().joined, {});
      index += stretches.front().count - 1;
      stretches = stretches.subspan(1);
    } else if (mode != Mode::kRehearsal || is_rehearsed(next)) {
      if (sizes.has_examples || is_event(next)) issue(site, next, sizes, task.micro_batch);
    }
  }
}

// Empty tensors are neither copied nor sent.
void Executor::issue(Site site, const BoundInstruction& instruction, const BoundSizes& sizes,
                     int micro_batch) {
  const auto bytes = [&](const Region& region) { return region.at(sizes, micro_batch); };
  std::visit(
      Overloaded{
          [&](const BoundKernel& call) { launch(site, call, sizes, micro_batch); },
          [&](const BoundCopy& copy) {
            const std::span<std::byte> from = bytes(copy.from), to = bytes(copy.to);
            if (from.size() != to.size())
              fail("a copy of {} bytes has room for {}\nat: {}", from.size(), to.size(),
                   site.label);
            if (!to.empty()) device_.copy(site, to.data(), from.data(), std::ssize(to));
          },
          [&](const BoundSend& send) {
            if (!bytes(send.data).empty()) transport_.send(site, bytes(send.data), send.to);
          },
          [&](const BoundReceive& in) {
            if (!bytes(in.data).empty()) transport_.receive(site, bytes(in.data), in.from);
          },
          [&](const BoundAllReduce& sum) {
            if (!bytes(sum.data).empty())
              transport_.all_reduce(site, bytes(sum.data), sum.dtype, sum.members, sum.half);
          },
          [&](const Record& record) { device_.record(site.lane, record.event.index(micro_batch)); },
          [&](const Wait& wait) { device_.wait(site.lane, wait.event.index(micro_batch)); },
      },
      instruction.action);
}

void Executor::launch(Site site, const BoundKernel& call, const BoundSizes& sizes,
                      int micro_batch) {
  const Kernel* kernel = sizes.kernels[call.form].get();
  if (!kernel) return;
  std::byte* const workspace = site.lane == Lane::kHost ? host_workspace_ : workspace_;
  device_.launch(site, *kernel, addresses_.of(call, sizes, micro_batch, workspace));
}

void Executor::read(const Operand& operand, Bytes offset, std::span<std::byte> out) {
  const std::byte* from = address_of(operand, offset, std::ssize(out));
  fetch(from, program_.buffers[operand.buffer].space, out);
}

void Executor::read_at(const Stop& stop, const Operand& operand, Bytes offset,
                       std::span<std::byte> out) {
  offset += binder_.offset_of(operand).evaluate(stop.sizes) * size_of(operand.type.dtype);
  fetch(binder_.whole(operand.buffer, stop.task.micro_batch).data() + offset,
        program_.buffers[operand.buffer].space, out);
}

void Executor::fetch(const std::byte* from, Space space, std::span<std::byte> out) {
  if (out.empty()) return;
  if (space == Space::kPinned) {
    std::copy_n(from, out.size(), out.data());
    return;
  }
  device_.copy({Lane::kCompute, "a copy to the host"}, out.data(), from, std::ssize(out));
  device_.synchronize();
}

void Executor::write(const Operand& operand, Bytes offset, std::span<const std::byte> data) {
  std::byte* to = address_of(operand, offset, std::ssize(data));
  if (data.empty()) return;
  if (!in_place(operand).empty()) {
    std::ranges::copy(data, to);
    return;
  }
  device_.copy({Lane::kCompute, "a copy from the host"}, to, data.data(), std::ssize(data));
  device_.synchronize();
}

std::span<std::byte> Executor::in_place(const Operand& operand) const {
  const Bytes size = operand.type.bytes(program_.largest);
  std::byte* start = address_of(operand, 0, size);
  if (program_.buffers[operand.buffer].space != Space::kPinned) return {};
  return {start, static_cast<size_t>(size)};
}

// Most buffers overlap others, so it goes through each space once, in order.
void Executor::clear(const std::function<bool(const Buffer&)>& chosen) {
  std::vector<const Buffer*> buffers;
  for (const Buffer& buffer : program_.buffers) {
    if (chosen(buffer)) buffers.push_back(&buffer);
  }
  std::ranges::sort(buffers, {}, &Buffer::offset);
  const std::vector<std::byte> zeros(std::min(kZerosBytes, program_.arena_bytes));
  Bytes arena_done = 0, pinned_done = 0;
  for (const Buffer* buffer : buffers) {
    Bytes& done = buffer->space == Space::kPinned ? pinned_done : arena_done;
    const Bytes begin = std::max(done, buffer->offset);
    done = std::max(done, buffer->offset + buffer->size);
    if (buffer->space == Space::kPinned) {
      std::fill(memory_.pinned + begin, memory_.pinned + done, std::byte{0});
      continue;
    }
    for (Bytes at = begin; at < done; at += kZerosBytes) {
      device_.copy({Lane::kCompute, "clearing memory"}, memory_.arena + at, zeros.data(),
                   std::min(kZerosBytes, done - at));
    }
  }
  device_.synchronize();
}

std::byte* Executor::address_of(const Operand& operand, Bytes offset, Bytes size) const {
  if (operand.buffer == kNone || !is_dense(operand.type.shape, operand.strides)) {
    fail("the host can reach only a dense tensor in a buffer, which this {} is not",
         operand.type.text());
  }
  const Bytes length = operand.type.bytes(program_.largest);
  if (offset < 0 || offset > length || size > length - offset) {
    fail("{} bytes at offset {} do not lie within {} in '{}'", size, offset, operand.type.text(),
         program_.buffers.at(operand.buffer).name);
  }
  return binder_.whole(operand.buffer).data() +
         binder_.offset_of(operand).evaluate(program_.largest) * size_of(operand.type.dtype) +
         offset;
}

}  // namespace pipefit
