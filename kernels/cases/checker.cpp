#include "kernels/cases/checker.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "ir/error.h"
#include "ir/op.h"
#include "ir/program.h"
#include "kernels/cases/expectation.h"
#include "kernels/reference/kernels.h"

namespace pipefit {
namespace {

constexpr Bytes kGuardZone = 1024;

// As floats, these repeat to NaN and to a huge number, so that reading either shows.
constexpr std::byte kGarbage{0xff};
constexpr std::byte kOtherGarbage{0x7b};

// One way to run a call.
struct Trial {
  std::string name;
  std::byte garbage = kGarbage;
  bool misaligned = false;
  std::vector<Op::Overwrite> overwrites;
  const HostTensor* start = nullptr;  // What an accumulating output holds.
};

// An input that is given twice is overwritten in both places.
bool are_identical(const HostCall& call, size_t a, size_t b) {
  const std::vector<TensorSpec>& specs = call.spec.inputs;
  return call.inputs[a].storage == call.inputs[b].storage &&
         call.inputs[a].offset == call.inputs[b].offset && specs[a].shape == specs[b].shape &&
         specs[a].strides == specs[b].strides;
}

// The memory of one trial, with guard zones around each operand and the workspace.
class Memory {
 public:
  Memory(const HostCall& call, const Trial& trial) : spec_(call.spec), garbage_(trial.garbage) {
    const auto shift = [&](DType dtype) { return trial.misaligned ? size_of(dtype) : 0; };
    for (const auto& [storage, offset] : call.inputs) {
      const Bytes at = add(std::ssize(storage->bytes()), shift(storage->dtype()));
      std::ranges::copy(storage->bytes(), bytes_.begin() + at);
      inputs_.push_back(at + offset * size_of(storage->dtype()));
    }
    for (const TensorSpec& output : spec_.outputs) {
      outputs_.push_back(add(output.count() * size_of(output.dtype), shift(output.dtype)));
    }
    for (const auto& [output, input] : trial.overwrites) {
      outputs_[output] = inputs_[input];
      for (size_t other = 0; other < inputs_.size(); ++other) {
        if (are_identical(call, input, other)) inputs_[other] = inputs_[input];
      }
    }
    if (trial.start) std::ranges::copy(trial.start->bytes(), bytes_.begin() + outputs_[0]);
    workspace_ = add(spec_.workspace, 0);
  }

  // Gives the outputs. Throws if the kernel writes anywhere but there and in the workspace.
  std::vector<HostTensor> run(const Kernel& kernel, const DeviceVisit& visit) const {
    std::vector<std::byte> after = bytes_;
    visit(after, [&](std::byte* base) { launch(kernel, base); });
    const auto restore = [&](Bytes at, Bytes size) {
      std::copy_n(bytes_.begin() + at, size, after.begin() + at);
    };
    std::vector<HostTensor> results;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const auto result =
          results.emplace_back(spec_.outputs[i].dtype, spec_.outputs[i].shape).bytes();
      std::copy_n(after.begin() + outputs_[i], result.size(), result.begin());
      restore(outputs_[i], std::ssize(result));
    }
    restore(workspace_, spec_.workspace);
    if (std::memcmp(after.data(), bytes_.data(), after.size()) != 0) {
      fail("it writes outside its outputs and workspace");
    }
    return results;
  }

 private:
  Bytes add(Bytes size, Bytes shift) {
    const Bytes at = round_up(std::ssize(bytes_), kAlignment) + shift;
    bytes_.resize(at + size + kGuardZone, garbage_);
    return at;
  }

  void launch(const Kernel& kernel, std::byte* base) const {
    std::vector<const void*> inputs(inputs_.size());
    std::vector<void*> outputs(outputs_.size());
    const auto address = [base](Bytes at) { return base + at; };
    std::ranges::transform(inputs_, inputs.begin(), address);
    std::ranges::transform(outputs_, outputs.begin(), address);
    kernel({inputs, outputs, address(workspace_)});
  }

  const KernelSpec& spec_;
  std::byte garbage_;
  std::vector<std::byte> bytes_ = std::vector<std::byte>(kGuardZone, garbage_);
  std::vector<Bytes> inputs_, outputs_;
  Bytes workspace_ = 0;
};

// Each overwrite alone, and all together as an update runs.
std::vector<Trial> in_place_trials(const KernelSpec& spec) {
  std::vector<Trial> trials;
  Trial together{.name = "all in place"};
  for (const Op::Overwrite& overwrite : find_op(spec.op).overwrites) {
    if (overwrite.output >= spec.outputs.size() || overwrite.input >= spec.inputs.size()) continue;
    const TensorSpec& input = spec.inputs[overwrite.input];
    if (!input.is_dense() ||
        size_of(input.dtype) != size_of(spec.outputs[overwrite.output].dtype)) {
      continue;
    }
    trials.push_back(
        {.name = fmt::format("over input {}", overwrite.input), .overwrites = {overwrite}});
    if (overwrite.output == together.overwrites.size()) together.overwrites.push_back(overwrite);
  }
  if (together.overwrites.size() > 1) trials.push_back(together);
  return trials;
}

// Throws at the first fault.
void check_call(const HostCall& call, const KernelTable& kernels, const DeviceVisit& visit) {
  std::vector<Expectation> expected = expectations_for(call);
  const auto check = [&](const Kernel& kernel, const Trial& trial) {
    try {
      std::vector<HostTensor> outputs = Memory(call, trial).run(kernel, visit);
      normalise(call.spec, outputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (const auto wrong = find_mismatch(outputs[i], expected[i])) {
          fail("in output {}, {}", i, *wrong);
        }
      }
      return outputs;
    } catch (const Error& error) {
      fail("{}: {}", trial.name, error.what());
    }
  };

  const Kernel kernel = make_kernel(kernels, call.spec);
  const std::vector<HostTensor> first = check(kernel, {.name = "plainly"});
  if (check(kernel, {.name = "again", .garbage = kOtherGarbage}) != first) {
    fail("a second run gives other bits");
  }
  check(kernel, {.name = "misaligned", .misaligned = true});
  for (const Trial& trial : in_place_trials(call.spec)) check(kernel, trial);

  const TensorSpec& output = call.spec.outputs[0];
  if (!find_op(call.spec.op).accumulates || !is_float(output.dtype) || is_half(output.dtype))
    return;
  KernelSpec accumulating = call.spec;
  accumulating.accumulate = true;
  HostTensor start(output.dtype, output.shape);
  initial_values(Initializer::uniform(2), 0, "start", output.dtype, 0, start.bytes());
  expected[0] = added_to(expected[0], start);
  check(make_kernel(kernels, accumulating), {.name = "accumulating", .start = &start});
}

std::string describe(const KernelSpec& spec) {
  std::vector<std::string> inputs(spec.inputs.size());
  std::ranges::transform(spec.inputs, inputs.begin(), [](const TensorSpec& input) {
    return fmt::format("{}{}{}", name_of(input.dtype), input.shape,
                       input.is_dense() ? "" : fmt::format(" by {}", input.strides));
  });
  return fmt::format("{}({}) {{{}}}", spec.op, fmt::join(inputs, ", "), spec.attributes.text());
}

}  // namespace

void visit_host(std::span<std::byte> memory, const std::function<void(std::byte*)>& launch) {
  size_t room = memory.size() + kAlignment;
  std::vector<std::byte> device(room);
  void* base = device.data();
  std::memcpy(std::align(kAlignment, memory.size(), base, room), memory.data(), memory.size());
  launch(static_cast<std::byte*>(base));
  std::memcpy(memory.data(), base, memory.size());
}

std::vector<std::string> check_case(const OpCase& op_case, DType dtype, const KernelTable& kernels,
                                    const DeviceVisit& visit) {
  CaseGraph built;
  CaseBuilder builder(built, dtype);
  const Tensors results = build_with_gradients(op_case, builder);
  const KernelTable reference = reference_kernels();
  std::vector<std::string> faults;
  const auto check_and_run = [&](const HostCall& call) {
    try {
      HostCall granted = call;
      granted.spec.workspace = op_case.workspace;
      check_call(granted, kernels, visit);
    } catch (const std::exception& error) {
      faults.push_back(fmt::format("{}: {}", describe(call.spec), error.what()));
    }
    return run_call(reference, call);
  };
  interpret_with(built.graph, built.sources, ids_of(results), check_and_run, built.bindings);
  return faults;
}

}  // namespace pipefit
