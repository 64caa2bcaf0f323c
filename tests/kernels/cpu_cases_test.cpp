// The op cases on the tuned back end, for each instruction set that this machine has.

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "kernels/cases/checker.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/targets.h"
#include "tests/kernels/varying_sizes.h"

namespace pipefit {
namespace {

std::vector<int64_t> available_targets() {
  std::vector<int64_t> targets;
  for (int64_t rest = hwy::SupportedTargets() & PIPEFIT_SIMD_TARGETS & ~(HWY_EMU128 | HWY_SCALAR);
       rest != 0; rest &= rest - 1) {
    targets.push_back(rest & -rest);
  }
  return targets;
}

class CpuCases : public testing::TestWithParam<std::tuple<int64_t, int>> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(std::get<0>(GetParam())); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(CpuCases, AgreeWithTheReference) {
  const auto [target, threads] = GetParam();
  ASSERT_THAT(describe_cpu_kernels(), testing::EndsWith(hwy::TargetName(target)));
  const KernelTable kernels = cpu_kernels(threads);
  for (const OpCase& op_case : op_cases()) {
    EXPECT_THAT(check_case(op_case, DType::kFloat32, kernels), testing::IsEmpty()) << op_case.name;
  }
}

TEST_P(CpuCases, ProductsForVaryingSizesAgreeWithTheReference) {
  const KernelTable kernels = for_varying_sizes(cpu_kernels(std::get<1>(GetParam())));
  int checked = 0;
  for (const OpCase& op_case : op_cases()) {
    const std::string& name = op_case.name;
    if (!name.starts_with("matmul") && !name.starts_with("linear") && !name.starts_with("conv"))
      continue;
    EXPECT_THAT(check_case(op_case, DType::kFloat32, kernels), testing::IsEmpty()) << name;
    ++checked;
  }
  EXPECT_GT(checked, 0);
}

INSTANTIATE_TEST_SUITE_P(Targets, CpuCases,
                         testing::Combine(testing::ValuesIn(available_targets()),
                                          testing::Values(1, 3)),
                         [](const auto& setting) {
                           return std::string(hwy::TargetName(std::get<0>(setting.param))) +
                                  "_threads" + std::to_string(std::get<1>(setting.param));
                         });

}  // namespace
}  // namespace pipefit
