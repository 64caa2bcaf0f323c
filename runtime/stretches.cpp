#include "runtime/stretches.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace pipefit {
namespace {

// Fewer are launched as quickly one by one.
constexpr int kLeastKernels = 4;
// A joined kernel takes some KiB of the device's reserve, and start-up time, for each of its parts.
constexpr int kMostJoinedKernels = 16384;

using Instructions = std::span<const BoundInstruction>;

bool computes(const BoundInstruction& instruction) {
  return instruction.lane == Lane::kCompute &&
         std::holds_alternative<BoundKernel>(instruction.action);
}

// After how many micro-batches the kernels have the same addresses again, or else `most`.
int period_of(Instructions kernels, int most) {
  int period = 1;
  for (const BoundInstruction& instruction : kernels) {
    const auto& call = std::get<BoundKernel>(instruction.action);
    for (const auto* regions : {&call.inputs, &call.outputs}) {
      for (const Region& region : *regions) {
        period = std::lcm(period, region.buffer->copies);
        if (period >= most) return most;
      }
    }
  }
  return period;
}

void call_all(Instructions kernels, const BoundSizes& sizes, int micro_batch,
              std::byte* workspace) {
  Addresses addresses;
  for (const BoundInstruction& instruction : kernels) {
    const auto& call = std::get<BoundKernel>(instruction.action);
    if (const Kernel* kernel = sizes.kernels[call.form].get())
      (*kernel)(addresses.of(call, sizes, micro_batch, workspace));
  }
}

}  // namespace

Stretches::Stretches(const Program& program, Binder& binder, Device& device,
                     std::span<const Bindings> micro_batches)
    : sizes_(micro_batches.begin(), micro_batches.end()) {
  for (const Bindings& sizes : sizes_)
    bound_.push_back(binder.micro_batch_sizes(sizes, Dropout::kOn));
  std::byte* const workspace = binder.whole(program.workspace).data();
  using Key = std::tuple<const BoundInstruction*, const BoundSizes*, int>;
  std::map<Key, std::shared_ptr<const Kernel>> known;
  int64_t room = kMostJoinedKernels;
  for (const Task& task : program.step) {
    const Body& body = program.bodies[task.body];
    OfTask& own = tasks_.emplace_back(OfTask{body.per_micro_batch ? task.micro_batch : kNone});
    const BoundSizes& sizes =
        body.per_micro_batch ? *bound_[task.micro_batch] : binder.fixed_sizes();
    if (body.only_in_trial || !sizes.has_examples) continue;
    const Instructions all = binder.body(task.body);
    for (auto end = all.begin(); end != all.end();) {
      const auto begin = std::find_if(end, all.end(), computes);
      end = std::find_if_not(begin, all.end(), computes);
      const Instructions kernels(begin, end);
      if (std::ssize(kernels) < kLeastKernels) continue;
      const int phase = task.micro_batch % period_of(kernels, program.micro_batches);
      const auto [entry, is_new] = known.try_emplace({kernels.data(), &sizes, phase});
      if (is_new && std::ssize(kernels) <= room) {
        room -= std::ssize(kernels);
        if (Kernel joined = device.join([&] { call_all(kernels, sizes, phase, workspace); }))
          entry->second = std::make_shared<const Kernel>(std::move(joined));
      }
      if (!entry->second) continue;
      own.stretches.push_back(
          {static_cast<int>(begin - all.begin()), static_cast<int>(kernels.size()), entry->second});
    }
  }
}

std::span<const Stretch> Stretches::of(int task, const Bindings& sizes) const {
  if (tasks_.empty()) return {};
  const OfTask& own = tasks_[task];
  if (own.micro_batch != kNone && sizes_[own.micro_batch] != sizes) return {};
  return own.stretches;
}

}  // namespace pipefit
