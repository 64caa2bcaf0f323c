#pragma once

// Turns a program's bodies into calls with every address, kernel and peer settled. The calls are
// made once. What depends on a micro-batch's sizes is in small tables that they index, so a new
// size costs one kernel for each distinct form of call, however many layers repeat it.

#include <array>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runtime/device.h"
#include "runtime/placement.h"

namespace pipefit {

// All that depends on the sizes of a micro-batch.
struct BoundSizes {
  bool has_examples = true;
  std::vector<Bytes> amounts;                          // Offsets and lengths.
  std::vector<std::shared_ptr<const Kernel>> kernels;  // By form. Null if there is nothing to do.
};

// Where an operand lies, for each micro-batch.
struct Region {
  std::byte* space = nullptr;  // The start of its space, plus its offset if that is fixed.
  const Buffer* buffer = nullptr;
  int offset = kNone;  // Otherwise, its place in the amounts.
  int length = kNone;  // Likewise. A kernel's operands have none.

  std::byte* start(const BoundSizes& sizes, int micro_batch) const {
    return space + buffer->address(micro_batch) + (offset == kNone ? 0 : sizes.amounts[offset]);
  }
  std::span<std::byte> at(const BoundSizes& sizes, int micro_batch) const {
    return {start(sizes, micro_batch), static_cast<size_t>(sizes.amounts[length])};
  }
};

struct BoundKernel {
  int form = 0;
  std::vector<Region> inputs, outputs;
};

// The arguments of one call at a time. It keeps its memory, so that a launch does not allocate.
class Addresses {
 public:
  KernelArgs of(const BoundKernel& call, const BoundSizes& sizes, int micro_batch,
                std::byte* workspace);

 private:
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

struct BoundCopy {
  Region from, to;
};
struct BoundSend {
  Region data;
  Rank to = 0;
};
struct BoundReceive {
  Region data;
  Rank from = 0;
};
struct BoundAllReduce {
  Region data;
  DType dtype = DType::kFloat32;
  std::vector<Rank> members;
  AllReduce::Half half = AllReduce::Half::kBoth;
};

struct BoundInstruction {
  using Action =
      std::variant<BoundKernel, BoundCopy, BoundSend, BoundReceive, BoundAllReduce, Record, Wait>;

  Lane lane = Lane::kCompute;
  std::string label;
  Action action;
};

// A call at those sizes.
KernelSpec kernel_spec(const RunKernel& call, const Bindings& sizes, Bytes workspace);

enum class Dropout { kOn, kOff };

class Binder {
 public:
  // The cache holds this many sizes. A program with many forms gets fewer, down to
  // kLeastCachedSizes, so as to stay within kCachedKernels.
  static constexpr size_t kCachedSizes = 32;
  static constexpr size_t kLeastCachedSizes = 4;
  static constexpr size_t kCachedKernels = 8192;

  // The program and the device must outlive it, and it must outlive what it returns.
  Binder(const Program& program, const Placement& placement, Device& device, Device::Memory memory);

  const std::vector<BoundInstruction>& body(BodyId id) const { return bodies_.at(id); }

  // For the bodies that are not for each micro-batch.
  const BoundSizes& fixed_sizes() const { return fixed_; }

  // For the others. Sizes are bound again only when they are no longer among the most recently
  // used. Throws InputError if they are outside the program's.
  std::shared_ptr<const BoundSizes> micro_batch_sizes(const Bindings& sizes, Dropout dropout);

  // An operand's offset in this replica, in elements.
  Dim offset_of(const Operand& operand) const;

  // One copy of a buffer.
  std::span<std::byte> whole(BufferId buffer, int micro_batch = 0) const;

 private:
  // Calls that differ only in their addresses. The first stands for all.
  struct Form {
    const RunKernel* call = nullptr;
    Lane lane = Lane::kCompute;
    BodyId body = 0;
    size_t index = 0;
  };

  // What to evaluate for each size.
  struct Tables {
    std::vector<TensorType> amounts;  // The bytes of each.
    std::vector<Form> forms;
    std::map<std::string, int> form_numbers;
  };

  struct Cached {
    Bindings sizes;
    Dropout dropout;
    std::shared_ptr<const BoundSizes> bound;
  };

  std::byte* space_of(const Buffer& buffer) const;
  Region region(const Operand& operand, Tables& tables) const;
  Region dense_region(const Operand& operand, Tables& tables) const;
  BoundInstruction::Action bind_action(BodyId body, size_t index, const Placement& placement,
                                       Tables& tables) const;
  BoundSizes bind_sizes(const Tables& tables, const Bindings& sizes, Dropout dropout);
  KernelSpec spec_of(const Form& form, const Bindings& sizes, Dropout dropout) const;
  std::shared_ptr<const Kernel> shared_kernel(const KernelSpec& spec, Lane lane);

  const Program& program_;
  int replica_;
  Device& device_;
  Device::Memory memory_;
  std::vector<std::vector<BoundInstruction>> bodies_;
  Tables per_micro_batch_;
  std::map<std::string, std::weak_ptr<const Kernel>> kernels_;
  BoundSizes fixed_;
  std::list<Cached> cache_;  // Newest use first.
  // By Dropout. The kernels of the largest sizes are slow to make, so they outlive their turn.
  std::array<std::shared_ptr<const BoundSizes>, 2> largest_;
};

}  // namespace pipefit
