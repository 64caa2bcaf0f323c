#include "kernels/cpu/kernels.h"

#include <oneapi/dnnl/dnnl_common.h>

#include <algorithm>

#include "ir/error.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/reference/kernels.h"

namespace pipefit {
namespace {

bool has(const KernelSpec& spec, DType dtype) {
  const auto matches = [&](const TensorSpec& tensor) { return tensor.dtype == dtype; };
  return std::ranges::any_of(spec.inputs, matches) || std::ranges::any_of(spec.outputs, matches);
}

bool has_no_half(const KernelSpec& spec) {
  return !has(spec, DType::kBFloat16) && !has(spec, DType::kFloat16);
}

bool is_worth_tuning(const KernelSpec& spec) {
  const auto is_empty = [](const TensorSpec& tensor) { return tensor.count() == 0; };
  return !has(spec, DType::kFloat64) &&
         (spec.op == "concat" || std::ranges::none_of(spec.inputs, is_empty));
}

// Puts the families' kernels before those that the table has, for the calls that they `take`.
void tune(KernelTable& table, std::span<std::vector<cpu::TunedOp> (*const)()> families,
          bool (*take)(const KernelSpec&), int threads) {
  for (const auto family : families) {
    for (const cpu::TunedOp& tuned : family()) {
      KernelMaker& maker = table.at(std::string(tuned.op));
      maker = [tuned, take, threads, otherwise = maker](const KernelSpec& spec) {
        const Kernel kernel =
            is_worth_tuning(spec) && take(spec) ? tuned.make(spec, threads) : Kernel();
        return kernel ? kernel : otherwise(spec);
      };
    }
  }
}

}  // namespace

KernelTable cpu_kernels(int threads) {
  if (threads < 1) fail("a CPU device needs at least one thread, not {}", threads);
  KernelTable table = reference_kernels();
  tune(
      table, cpu::kTunedFamilies,
      [](const KernelSpec& s) { return has_no_half(s) && has(s, DType::kFloat32); }, threads);
  tune(
      table, cpu::kIntegerFamilies,
      [](const KernelSpec& s) { return has_no_half(s) && !has(s, DType::kFloat32); }, threads);
  tune(table, cpu::kAnyTypeFamilies, has_no_half, threads);
  tune(table, cpu::kHalfFamilies, [](const KernelSpec&) { return true; }, threads);
  return table;
}

std::string describe_cpu_kernels() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("oneDNN {}.{}, Highway {}", version.major, version.minor,
                     cpu::routines().target);
}

}  // namespace pipefit
