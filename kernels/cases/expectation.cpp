#include "kernels/cases/expectation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "ir/element.h"
#include "ir/op.h"
#include "kernels/cases/case_builder.h"
#include "kernels/hints.h"
#include "kernels/reference/kernels.h"

namespace pipefit {
namespace {

// An element may be off by this many roundings of its magnitude.
constexpr double kRoundings = 64;

// Below this, a result may be flushed to zero.
constexpr double kNegligible = 1e-30;

// The relative change of each input in a shake.
constexpr double kShake = 0x1p-30;
constexpr int kShakes = 2;

DType widened(DType dtype) { return is_float(dtype) ? DType::kFloat64 : dtype; }

// Shake 0 leaves the inputs as they are.
std::vector<HostTensor> run_in_float64(const KernelTable& kernels, HostCall call, int shake) {
  std::deque<HostTensor> storages;
  for (HostCall::Input& input : call.inputs) {
    const HostTensor& narrow = *input.storage;
    if (!is_float(narrow.dtype())) continue;
    const auto change = shake == 0 ? Initializer::constant(0) : Initializer::uniform(kShake);
    HostTensor wide =
        random_tensor(change, narrow.shape(), -1 - shake - kShakes * std::ssize(storages));
    for (int64_t i = 0, count = wide.count(); i < count; ++i) {
      wide.set(i, narrow[i] * (1 + wide[i]));
    }
    input.storage = &storages.emplace_back(std::move(wide));
  }
  for (TensorSpec& input : call.spec.inputs) input.dtype = widened(input.dtype);
  for (TensorSpec& output : call.spec.outputs) output.dtype = widened(output.dtype);
  std::vector<HostTensor> outputs = run_call(kernels, call);
  normalise(call.spec, outputs);
  return outputs;
}

double finite_size(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

// An element-wise op sees on which side of a step, such as floor's, its inputs are without any
// rounding. So a shake that crosses the step earns it no room.
double movement(double value, double shaken, bool elementwise) {
  constexpr double kLeastStep = 1e-3;
  const double moved = finite_size(shaken - value);
  return elementwise && moved > kLeastStep * std::abs(value) ? 0 : moved;
}

// A few shakes may miss an element by chance, so each also gets the median of those that moved.
double typical(std::vector<double> movements) {
  std::erase(movements, 0);
  if (movements.empty()) return 0;
  const auto middle = movements.begin() + std::ssize(movements) / 2;
  std::ranges::nth_element(movements, middle);
  return *middle;
}

// A result that is a half is rounded once. Factors that may be halves are rounded too, and so may
// the products between two of attention's steps.
double half_error(const KernelSpec& spec, DType result) {
  const auto last_place = [](DType half) {
    return !is_half(half) ? 0 : half == DType::kBFloat16 ? 0x1p-7 : 0x1p-10;
  };
  const double of_result = (spec.op == "matmul" ? 1 : 0.5) * last_place(result);  // And its bias.
  return spec.attributes.has(kFactorType) ? 8 * last_place(factor_type(spec)) : of_result;
}

bool is_close(double actual, const Expectation& expectation, int64_t index, DType dtype) {
  const double expected = expectation.values[index];
  if (std::isnan(expected)) return std::isnan(actual);
  double stored = 0;
  store_element(dtype, &stored, 0, expected);
  if (actual == load_element<double>(dtype, &stored, 0)) return true;
  const double rounding = dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  return std::abs(actual - expected) <=
         (kRoundings * rounding + expectation.half_error) * expectation.magnitudes[index] +
             (dtype == DType::kFloat16 ? 0x1p-24 : kNegligible);
}

}  // namespace

std::vector<Expectation> expectations_for(const HostCall& call) {
  const KernelTable kernels = reference_kernels();
  const bool elementwise = find_op(call.spec.op).works_along == along_no_axis;
  std::vector<Expectation> expectations;
  for (HostTensor& values : run_in_float64(kernels, call, 0)) {
    std::vector<double> zeros(is_float(values.dtype()) ? values.count() : 0);
    const double error = half_error(call.spec, call.spec.outputs[expectations.size()].dtype);
    expectations.push_back({std::move(values), std::move(zeros), error});
  }
  for (int shake = 1; shake <= kShakes; ++shake) {
    const std::vector<HostTensor> shaken = run_in_float64(kernels, call, shake);
    for (size_t output = 0; output < shaken.size(); ++output) {
      auto& [values, magnitudes, error] = expectations[output];
      for (int64_t i = 0; i < std::ssize(magnitudes); ++i) {
        magnitudes[i] += movement(values[i], shaken[output][i], elementwise) / kShake;
      }
    }
  }
  for (auto& [values, magnitudes, error] : expectations) {
    const double floor = typical(magnitudes);
    for (int64_t i = 0; i < std::ssize(magnitudes); ++i) {
      magnitudes[i] += floor + finite_size(values[i]);
    }
  }
  return expectations;
}

void normalise(const KernelSpec& spec, std::vector<HostTensor>& outputs) {
  if (spec.op != "attention" || !spec.attributes.has(kFactorType)) return;
  for (int64_t i = 0; i < outputs[1].count(); ++i) {
    outputs[1].set(i, outputs[1][i] + outputs[2][i]);
    outputs[2].set(i, 0);
  }
}

Expectation added_to(Expectation expectation, const HostTensor& start) {
  for (int64_t i = 0; i < std::ssize(expectation.magnitudes); ++i) {
    expectation.values.set(i, expectation.values[i] + start[i]);
    expectation.magnitudes[i] += std::abs(start[i]);
  }
  return expectation;
}

std::optional<std::string> find_mismatch(const HostTensor& actual, const Expectation& expectation) {
  const HostTensor& expected = expectation.values;
  if (!is_float(actual.dtype())) {
    const auto wrong = std::ranges::mismatch(actual.bytes(), expected.bytes()).in1;
    if (wrong == actual.bytes().end()) return std::nullopt;
    const int64_t i = (wrong - actual.bytes().begin()) / size_of(actual.dtype());
    return fmt::format("element {} is not {}", i, expected[i]);
  }
  for (int64_t i = 0; i < std::ssize(expectation.magnitudes); ++i) {
    if (is_close(actual[i], expectation, i, actual.dtype())) continue;
    return fmt::format("element {} is {}, not {}", i, actual[i], expected[i]);
  }
  return std::nullopt;
}

}  // namespace pipefit
