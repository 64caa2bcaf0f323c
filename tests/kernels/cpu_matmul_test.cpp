// Matrix products. ctest runs these a second time with oneDNN limited to AVX2.

#include <gmock/gmock.h>

#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "ir/ops/view.h"
#include "kernels/cases/checker.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul.h"
#include "tests/kernels/varying_sizes.h"

namespace pipefit {
namespace {

TEST(CpuMatmul, CasesAgreeWithTheReference) {
  int checked = 0;
  for (const OpCase& op_case : op_cases()) {
    if (!op_case.name.starts_with("matmul") && !op_case.name.starts_with("linear")) continue;
    EXPECT_THAT(check_case(op_case, DType::kFloat32, cpu_kernels(3)), testing::IsEmpty());
    ++checked;
  }
  EXPECT_GT(checked, 0);
}

// oneDNN has these on any AVX-512, also where they are too slow for the back end to choose.
TEST(CpuMatmul, ProductsOfBFloat16ByOneDnnAgreeWithTheReference) {
  if (describe_cpu_kernels().find("AVX3") == std::string::npos ||
      std::getenv("ONEDNN_MAX_CPU_ISA") != nullptr)
    GTEST_SKIP() << "it needs AVX-512";
  KernelTable kernels = cpu_kernels(3);
  kernels["matmul"] = [usual = kernels["matmul"]](const KernelSpec& spec) {
    return spec.inputs[0].count() == 0 ? usual(spec)
                                       : cpu::make_matmul_with(cpu::GemmCode::kBFloat16, spec, 3);
  };
  const std::vector<OpCase> all = op_cases();
  EXPECT_THAT(
      check_case(*std::ranges::find(all, "matmul_bf16", &OpCase::name), DType::kFloat32, kernels),
      testing::IsEmpty());
}

Tensor small_integers(CaseBuilder& c, const Shape& shape) {
  return cast(c.integers(shape, -3, 3), DType::kFloat32);
}

// With gaps between its rows or columns.
Tensor matrix(CaseBuilder& c, int64_t rows, int64_t columns, bool column_major) {
  if (column_major) return transpose(matrix(c, columns, rows, false));
  return slice(small_integers(c, {rows, columns + 3}), 1, 1, columns);
}

// These are too large for the reference. Sums of small integers are exact, so Freivalds' check
// needs no tolerance: (a x b + bias) x r must equal a x (b x r) + bias x r.
TEST(CpuMatmul, TiledProductsAreExactInTheLeastWorkspace) {
  const auto wide = [](Tensor x) { return cast(x, DType::kFloat64); };
  for (const auto [m, k, n] : {std::array{301, 1100, 530}, {1, 2500, 200}, {700, 600, 1}}) {
    for (int layout = 0; layout < 4; ++layout) {
      CaseGraph built;
      CaseBuilder c(built, DType::kFloat32);
      const Tensor a = matrix(c, m, k, layout % 2 == 1), b = matrix(c, k, n, layout / 2 == 1);
      const Tensor bias = small_integers(c, {n});
      const Tensor r = cast(c.integers({n, 1}, 1, 1000), DType::kFloat64);
      const Tensors sides = {
          matmul(wide(matmul(a, b, bias)), r),
          matmul(wide(a), matmul(wide(b), r)) + matmul(wide(unsqueeze(bias, 0)), r)};
      for (const int threads : {1, 7}) {
        for (const bool varying : {false, true}) {
          const KernelTable kernels = cpu_kernels(threads);
          const auto values = interpret(built.graph, built.sources, ids_of(sides),
                                        varying ? for_varying_sizes(kernels) : kernels);
          EXPECT_EQ(values[0].values(), values[1].values())
              << m << " x " << k << " x " << n << ", layout " << layout << ", threads " << threads
              << ", varying " << varying;
        }
      }
    }
  }
}

}  // namespace
}  // namespace pipefit
