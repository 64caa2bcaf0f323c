#include "runtime/non_finite.h"

#include <algorithm>
#include <cmath>

#include "ir/element.h"
#include "ir/op.h"

namespace pipefit {
namespace {

constexpr int64_t kElementsFetched = 1 << 16;

// From the harmless to the worst. Masks hold minus infinity on purpose.
enum class Worst { kFinite, kMinusInfinity, kInfinity, kNan };

Worst rate(double value) {
  if (std::isnan(value)) return Worst::kNan;
  if (std::isfinite(value)) return Worst::kFinite;
  return value > 0 ? Worst::kInfinity : Worst::kMinusInfinity;
}

// Calls visit(place, last place) for each element's place in memory, in ascending order if it can.
void for_each_place(const Operand& operand, const Bindings& sizes, const auto& visit) {
  const Extents shape = evaluate(operand.type.shape, sizes);
  const Extents strides = evaluate(operand.strides, sizes);
  if (element_count(shape) == 0) return;
  std::vector<std::pair<int64_t, int64_t>> axes;  // Stride and extent.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0 && shape[axis] > 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t last = 0;
  for (const auto& [stride, extent] : axes) last += stride * (extent - 1);
  std::vector<int64_t> counters(axes.size());
  for (int64_t place = 0;;) {
    visit(place, last);
    size_t axis = 0;
    for (; axis < axes.size() && ++counters[axis] == axes[axis].second; ++axis) {
      counters[axis] = 0;
      place -= axes[axis].first * (axes[axis].second - 1);
    }
    if (axis == axes.size()) return;
    place += axes[axis].first;
  }
}

class Search {
 public:
  explicit Search(Executor& executor) : executor_(executor), program_(executor.program()) {}

  void operator()(const Executor::Stop& stop) {
    if (is_over_) return;
    const auto& action = stop.instruction.action;
    if (const auto* kernel = std::get_if<RunKernel>(&action)) {
      stop.is_done ? check_outputs(stop, *kernel) : check_inputs(stop, *kernel);
    } else if (const auto* receive = std::get_if<Receive>(&action); receive && stop.is_done) {
      is_over_ = worst_in(stop, receive->data) >= Worst::kInfinity;
    } else if (const auto* sum = std::get_if<AllReduce>(&action); sum && stop.is_done) {
      is_over_ = sum->half == AllReduce::Half::kBoth && worst_in(stop, sum->data) != Worst::kFinite;
    }
  }

  const std::string& finding() const { return finding_; }

 private:
  Worst worst_in(const Executor::Stop& stop, const Operand& operand) {
    const DType dtype = operand.type.dtype;
    Worst worst = Worst::kFinite;
    if (!is_float(dtype) || operand.buffer == kNone) return worst;
    int64_t first = 0, end = 0;
    for_each_place(operand, stop.sizes, [&](int64_t place, int64_t last) {
      if (place < first || place >= end) {
        first = place;
        end = std::min(first + kElementsFetched, last + 1);
        fetched_.resize((end - first) * size_of(dtype));
        executor_.read_at(stop, operand, first * size_of(dtype), fetched_);
      }
      worst = std::max(worst, rate(load_element<double>(dtype, fetched_.data(), place - first)));
    });
    return worst;
  }

  // Before the kernel, which may overwrite them.
  void check_inputs(const Executor::Stop& stop, const RunKernel& kernel) {
    bad_input_.clear();
    for (const Operand& input : kernel.inputs) {
      if (worst_in(stop, input) >= Worst::kInfinity && bad_input_.empty())
        bad_input_ = name_of(input);
    }
  }

  std::string name_of(const Operand& input) const {
    for (const StoredWeight& weight : program_.weights) {
      if (weight.data.buffer == input.buffer && weight.data.offset == input.offset)
        return weight.name;
    }
    return program_.buffers[input.buffer].name;
  }

  void check_outputs(const Executor::Stop& stop, const RunKernel& kernel) {
    const std::string_view op = kernel.op->name;
    const bool is_product = op.starts_with("matmul") || op.starts_with("conv");
    for (const Operand& output : kernel.outputs) {
      // Later outputs are statistics, which are infinite for a row that is all masked.
      const Worst limit = &output != kernel.outputs.data() ? Worst::kNan
                          : is_product                     ? Worst::kMinusInfinity
                                                           : Worst::kInfinity;
      const Worst worst = worst_in(stop, output);
      if (worst < limit || kernel.inputs.empty()) continue;
      is_over_ = worst == Worst::kNan;
      if (!finding_.empty() && !(is_over_ && bad_input_.empty())) return;
      finding_ = fmt::format(
          "The first {} comes from {} ({}, in the task '{}'){}.",
          worst == Worst::kNan ? "NaN" : "infinity", kernel.path, op,
          program_.bodies[stop.task.body].name,
          bad_input_.empty() ? "" : fmt::format(", whose input {} is not finite", bad_input_));
      return;
    }
    // An infinity that is used up did no harm, such as that of a guarded division by zero.
    if (!bad_input_.empty()) finding_.clear();
  }

  Executor& executor_;
  const Program& program_;
  std::vector<std::byte> fetched_;
  std::string bad_input_, finding_;
  bool is_over_ = false;
};

}  // namespace

std::string find_first_non_finite(Executor& executor, std::span<const Bindings> micro_batches) {
  Search search(executor);
  executor.run_inspected(micro_batches, std::ref(search));
  return search.finding();
}

}  // namespace pipefit
