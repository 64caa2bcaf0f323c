#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/binder.h"
#include "runtime/device.h"
#include "runtime/placement.h"
#include "runtime/stretches.h"
#include "runtime/transport/transport.h"

namespace pipefit {

// Replays one rank's program on its device. The lanes are idle whenever no call is under way, also
// after an error. Whoever catches one must report it and then call World::abort, since the other
// ranks may be waiting for this one.
class Executor {
 public:
  // Allocates the device's memory. The program, device and transport must outlive the executor.
  Executor(const Program& program, Placement placement, Device& device, Transport& transport);

  // For a second program of the same stage, in the memory of the first.
  Executor(const Program& program, const Executor& first);

  const Program& program() const { return program_; }

  // The port's whole buffer. A smaller micro-batch lies densely at its start.
  std::span<std::byte> port(const Port& port, int micro_batch = 0) const;

  // Runs a step of one micro-batch with no transfers, on whatever the buffers hold. Libraries
  // load code and take memory at a kernel's first use, and on a GPU that can wait for a transfer
  // which in turn waits for this rank. It runs nothing on the host lane, and leaves the weights,
  // gradients and optimizer state in pinned memory untouched.
  void rehearse(const Bindings& sizes);

  // After a rehearsal, lets the device join the kernels of a step of these sizes.
  void join_kernels(std::span<const Bindings> micro_batches);

  // Of a step that has a pause (Program::pause). No other call may come between the two parts.
  enum class Portion { kWhole, kToPause, kFromPause };

  // Takes the true sizes of each of the program's micro-batches, and returns the time spent in
  // kernels. Sizes above Program::largest throw InputError before anything runs. If there is a
  // `may_update`, it is asked once the results are in their port, and all ranks must answer alike.
  Seconds run_step(std::span<const Bindings> micro_batches,
                   const std::function<bool()>& may_update = {}, Portion portion = Portion::kWhole);

  // The same with dropout off, without the update, and with the bodies that are only_in_trial.
  Seconds run_trial(std::span<const Bindings> micro_batches, Portion portion = Portion::kWhole);

  // A step without the update, one instruction at a time. The inspector is called before and after
  // each kernel and transfer, with the lanes idle. No rank can wait for ever, since all issue their
  // tasks in one global order.
  struct Stop {
    const Task& task;
    const Instruction& instruction;
    const Bindings& sizes;
    bool is_done = false;
  };
  using Inspector = std::function<void(const Stop&)>;
  void run_inspected(std::span<const Bindings> micro_batches, const Inspector& inspector);

  // For an inspector: bytes from the operand's first element on.
  void read_at(const Stop& stop, const Operand& operand, Bytes offset, std::span<std::byte> out);

  // Such as "backward, micro-batch 3", or empty between steps. Any thread may ask.
  std::string current_task() const;

  // Between steps: the bytes of a dense operand, from byte `offset` of it on.
  void read(const Operand& operand, Bytes offset, std::span<std::byte> out);
  void write(const Operand& operand, Bytes offset, std::span<const std::byte> data);

  // Between steps: the very bytes of a dense operand in pinned memory. Empty for one in the arena.
  std::span<std::byte> in_place(const Operand& operand) const;

  // Between steps: makes zeros of the first copy of each buffer that is `chosen`.
  void clear(const std::function<bool(const Buffer&)>& chosen);

 private:
  enum class Mode { kStep, kTrial, kRehearsal };

  Executor(const Program& program, Placement placement, Device& device, Transport& transport,
           Device::Memory memory);

  Seconds run(std::span<const Bindings> micro_batches, Mode mode, Portion portion = Portion::kWhole,
              const std::function<bool()>& may_update = {}, const Inspector& inspector = {});
  void inspect_task(int number, const BoundSizes& sizes, const Bindings& given,
                    const Inspector& inspector);
  void fetch(const std::byte* from, Space space, std::span<std::byte> out);
  void run_task(int number, const BoundSizes& sizes, std::span<const Stretch> stretches, Mode mode);
  void issue(Site site, const BoundInstruction& instruction, const BoundSizes& sizes,
             int micro_batch);
  void launch(Site site, const BoundKernel& call, const BoundSizes& sizes, int micro_batch);
  std::byte* workspace(BufferId buffer) const;
  std::byte* address_of(const Operand& operand, Bytes offset, Bytes size) const;

  const Program& program_;
  Placement placement_;
  Device& device_;
  Transport& transport_;
  Device::Memory memory_;
  Binder binder_;
  std::byte* workspace_;
  std::byte* host_workspace_;
  Addresses addresses_;
  Stretches stretches_;
  std::atomic<int> reached_ = kNone;  // The task of the compute lane.
};

}  // namespace pipefit
