#include "runtime/binder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/op.h"
#include "ir/overloaded.h"
#include "kernels/hints.h"
#include "runtime/labelled_error.h"

namespace pipefit {
namespace {

void check_within(const Bindings& sizes, const Bindings& largest) {
  for (const auto& [name, most] : largest) {
    const auto size = sizes.find(name);
    if (size == sizes.end()) fail("a micro-batch has no size for the dimension '{}'", name);
    if (size->second < 0 || size->second > most) {
      reject("a micro-batch has {} {}, but this plan covers 0 to {}. Plan again for that size",
             name, size->second, most);
    }
  }
}

bool are_largest(const Bindings& sizes, const Program& program) {
  return std::ranges::all_of(program.largest,
                             [&](const auto& most) { return sizes.at(most.first) == most.second; });
}

// Whether a job that has these sizes has them at nearly every step: full micro-batches, of a job
// whose other dimensions are fixed. It must not depend on what has run, since it decides the bits.
bool are_usual(const Bindings& sizes, const Program& program) {
  const auto is_fixed = [&](const auto& least) {
    return least.first == kBatch || least.second == program.largest.at(least.first);
  };
  return std::ranges::all_of(program.smallest, is_fixed) && are_largest(sizes, program);
}

// Calls with one key have the same spec at every size.
std::string form_key(const RunKernel& call, Lane lane) {
  std::string key = fmt::format("{} {} {} {}", static_cast<int>(lane), call.op->name,
                                call.attributes.text(), call.accumulate);
  for (const std::vector<Operand>* operands : {&call.inputs, &call.outputs}) {
    key += ';';
    for (const Operand& operand : *operands) key += operand.type.text() + text_of(operand.strides);
  }
  return key;
}

std::vector<TensorSpec> specs_of(const std::vector<Operand>& operands, const Bindings& sizes) {
  std::vector<TensorSpec> specs;
  specs.reserve(operands.size());
  for (const Operand& operand : operands) {
    specs.push_back({operand.type.dtype, evaluate(operand.type.shape, sizes),
                     evaluate(operand.strides, sizes)});
  }
  return specs;
}

// Different specs of one program have different keys. So do different lanes, which may call their
// kernels at the same time.
std::string key_of(const KernelSpec& spec, Lane lane) {
  std::string key = fmt::format("{} {} {} {}", static_cast<int>(lane), spec.op,
                                spec.attributes.text(), spec.accumulate);
  for (const std::vector<TensorSpec>* tensors : {&spec.inputs, &spec.outputs}) {
    key += ';';
    for (const TensorSpec& tensor : *tensors) {
      key += fmt::format("{}{}{}", name_of(tensor.dtype), tensor.shape, tensor.strides);
    }
  }
  return key;
}

}  // namespace

KernelArgs Addresses::of(const BoundKernel& call, const BoundSizes& sizes, int micro_batch,
                         std::byte* workspace) {
  inputs_.clear();
  outputs_.clear();
  for (const Region& input : call.inputs) inputs_.push_back(input.start(sizes, micro_batch));
  for (const Region& output : call.outputs) outputs_.push_back(output.start(sizes, micro_batch));
  return {inputs_, outputs_, workspace};
}

Binder::Binder(const Program& program, const Placement& placement, Device& device,
               Device::Memory memory)
    : program_(program), replica_(placement.replica), device_(device), memory_(memory) {
  Tables fixed;
  for (BodyId id = 0; id < std::ssize(program.bodies); ++id) {
    const Body& body = program.bodies[id];
    std::vector<BoundInstruction>& bound = bodies_.emplace_back();
    bound.reserve(body.instructions.size());
    for (const Instruction& instruction : body.instructions) {
      bound.push_back({instruction.lane,
                       fmt::format("stage {}, {}, {}", program.stage, body.name,
                                   describe(program, instruction)),
                       bind_action(id, bound.size(), placement,
                                   body.per_micro_batch ? per_micro_batch_ : fixed)});
    }
  }
  fixed_ = bind_sizes(fixed, program.largest, Dropout::kOn);
}

std::shared_ptr<const BoundSizes> Binder::micro_batch_sizes(const Bindings& sizes,
                                                            Dropout dropout) {
  const auto cached = std::ranges::find_if(cache_, [&](const Cached& entry) {
    return entry.dropout == dropout && entry.sizes == sizes;
  });
  if (cached != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, cached);
    return cached->bound;
  }
  check_within(sizes, program_.largest);
  const auto batch = sizes.find(kBatch);
  const bool has_examples = batch == sizes.end() || batch->second > 0;
  cache_.push_front(
      {sizes, dropout,
       std::make_shared<BoundSizes>(has_examples ? bind_sizes(per_micro_batch_, sizes, dropout)
                                                 : BoundSizes{.has_examples = false})});
  if (are_largest(sizes, program_)) largest_[static_cast<size_t>(dropout)] = cache_.front().bound;
  const size_t affordable = kCachedKernels / (per_micro_batch_.forms.size() + 1);
  if (cache_.size() > std::clamp(affordable, kLeastCachedSizes, kCachedSizes)) {
    cache_.pop_back();
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  }
  return cache_.front().bound;
}

std::byte* Binder::space_of(const Buffer& buffer) const {
  return buffer.space == Space::kDevice ? memory_.arena : memory_.pinned;
}

Dim Binder::offset_of(const Operand& operand) const {
  if (operand.replica_step == 0) return operand.offset;
  if (replica_ >= program_.replicas)
    fail("a program for {} replicas cannot run as replica {}", program_.replicas, replica_);
  return operand.offset + operand.replica_step * replica_;
}

std::span<std::byte> Binder::whole(BufferId buffer, int micro_batch) const {
  const Buffer& found = program_.buffers.at(buffer);
  return {space_of(found) + found.address(micro_batch), static_cast<size_t>(found.size)};
}

Region Binder::region(const Operand& operand, Tables& tables) const {
  const Buffer& buffer = program_.buffers.at(operand.buffer);
  Region region{space_of(buffer), &buffer};
  const Dim offset = offset_of(operand);
  if (offset.is_constant()) {
    region.space += offset.constant() * size_of(operand.type.dtype);
  } else {
    region.offset = std::ssize(tables.amounts);
    tables.amounts.push_back({operand.type.dtype, {offset}});
  }
  return region;
}

Region Binder::dense_region(const Operand& operand, Tables& tables) const {
  Region dense = region(operand, tables);
  dense.length = std::ssize(tables.amounts);
  tables.amounts.push_back(operand.type);
  return dense;
}

BoundInstruction::Action Binder::bind_action(BodyId body, size_t index, const Placement& placement,
                                             Tables& tables) const {
  using Action = BoundInstruction::Action;
  const Instruction& instruction = program_.bodies[body].instructions[index];
  return std::visit(
      Overloaded{
          [&](const RunKernel& call) -> Action {
            const auto [form, is_new] = tables.form_numbers.try_emplace(
                form_key(call, instruction.lane), std::ssize(tables.forms));
            if (is_new) tables.forms.push_back({&call, instruction.lane, body, index});
            BoundKernel bound{form->second};
            for (const Operand& in : call.inputs) bound.inputs.push_back(region(in, tables));
            for (const Operand& out : call.outputs) bound.outputs.push_back(region(out, tables));
            return bound;
          },
          [&](const Copy& copy) -> Action {
            return BoundCopy{dense_region(copy.from, tables), dense_region(copy.to, tables)};
          },
          [&](const Send& send) -> Action {
            return BoundSend{dense_region(send.data, tables), placement.rank_of(send.to)};
          },
          [&](const Receive& receive) -> Action {
            return BoundReceive{dense_region(receive.data, tables),
                                placement.rank_of(receive.from)};
          },
          [&](const AllReduce& sum) -> Action {
            return BoundAllReduce{dense_region(sum.data, tables), sum.data.type.dtype,
                                  placement.members_of(sum), sum.half};
          },
          [](const auto& event) -> Action { return event; },
      },
      instruction.action);
}

BoundSizes Binder::bind_sizes(const Tables& tables, const Bindings& sizes, Dropout dropout) {
  BoundSizes bound;
  bound.amounts.reserve(tables.amounts.size());
  for (const TensorType& amount : tables.amounts) bound.amounts.push_back(amount.bytes(sizes));
  bound.kernels.reserve(tables.forms.size());
  const bool usual = &tables != &per_micro_batch_ || are_usual(sizes, program_);
  for (const Form& form : tables.forms) {
    try {
      KernelSpec spec = spec_of(form, sizes, dropout);
      if (!usual) hint_that_sizes_vary(spec, are_largest(sizes, program_));
      bound.kernels.push_back(shared_kernel(spec, form.lane));
    } catch (...) {
      std::rethrow_exception(labelled_error(bodies_[form.body][form.index].label.c_str()));
    }
  }
  return bound;
}

KernelSpec kernel_spec(const RunKernel& call, const Bindings& sizes, Bytes workspace) {
  return {.op = std::string(call.op->name),
          .attributes = call.attributes.bound(sizes),
          .inputs = specs_of(call.inputs, sizes),
          .outputs = specs_of(call.outputs, sizes),
          .accumulate = call.accumulate,
          .workspace = workspace};
}

KernelSpec Binder::spec_of(const Form& form, const Bindings& sizes, Dropout dropout) const {
  const RunKernel& call = *form.call;
  const BufferId workspace =
      form.lane == Lane::kHost ? program_.host_workspace : program_.workspace;
  KernelSpec spec =
      kernel_spec(call, sizes, workspace == kNone ? 0 : program_.buffers[workspace].size);
  if (dropout == Dropout::kOff && spec.attributes.has("rate")) spec.attributes.set_real("rate", 0);
  return spec;
}

std::shared_ptr<const Kernel> Binder::shared_kernel(const KernelSpec& spec, Lane lane) {
  if (std::ranges::all_of(spec.outputs, [](const TensorSpec& out) { return out.count() == 0; }))
    return nullptr;
  std::weak_ptr<const Kernel>& known = kernels_[key_of(spec, lane)];
  std::shared_ptr<const Kernel> kernel = known.lock();
  if (!kernel) {
    known = kernel = std::make_shared<const Kernel>(
        lane == Lane::kHost ? device_.make_host_kernel(spec) : device_.make_kernel(spec));
  }
  return kernel;
}

}  // namespace pipefit
