// What the tuned back end promises beyond the op cases.

#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>
#include <future>

#include "ir/error.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "kernels/cases/checker.h"
#include "kernels/cpu/kernels.h"
#include "tests/kernels/lowest_mask.h"

namespace pipefit {
namespace {

class Cpu : public testing::Test {
 protected:
  std::vector<HostTensor> run(const Tensors& results, int threads = 3) const {
    return interpret(built.graph, built.sources, ids_of(results), cpu_kernels(threads));
  }

  CaseGraph built;
  CaseBuilder c{built, DType::kFloat32};
};

TEST_F(Cpu, NeedsAThread) { EXPECT_THROW(cpu_kernels(0), Error); }

TEST_F(Cpu, OneNanReachesTheResult) {
  for (const int place : {0, 17, 69}) {
    std::vector<double> pattern(70, 0.5);
    pattern[place] = std::nan("");
    const Tensor x = c.repeating({1, 70}, pattern), weight = c.uniform({70});
    const Tensor keys = reshape(x, {1, 70, 1, 1}), clean = reshape(weight, keys.shape());
    Tensors results = {gelu(x),
                       layer_norm(x, weight, weight),
                       cross_entropy(x, c.integers({1}, 3, 3)),
                       attention(clean, keys, clean),
                       attention(clean, keys, clean, {.causal = true}),
                       matmul(x, c.uniform({70, 2}))};
    for (Tensor& result : results) result = sum_all(result);
    for (const HostTensor& total : run(results)) EXPECT_TRUE(std::isnan(total[0])) << place;
  }
}

TEST_F(Cpu, AttendsUnderAMaskOfTheLowestFloat) {
  expect_reference_under_lowest_mask(cpu_kernels(2));
}

// A NaN among the values would spread if its weight of 0 were ever applied.
TEST_F(Cpu, AttentionSkipsTilesThatAMaskHides) {
  std::vector<double> seen(64, 1), values(64, 0.5), added(64, 0);
  seen.resize(128, 0);
  values.resize(128, std::nan(""));
  added.resize(128, std::numeric_limits<float>::lowest());
  const Tensor q = c.normal({1, 3, 1, 1}), k = c.normal({1, 128, 1, 1});
  for (const Tensor bias :
       {cast(c.repeating({128}, seen), DType::kBool), c.repeating({128}, added)}) {
    const Tensor total = sum_all(attention(q, k, c.repeating(k.shape(), values), {.bias = bias}));
    const auto results = run({total, sum_all(c.leaf_gradients(total)[0])});
    EXPECT_NEAR(results[0][0], 1.5, 1e-5);
    EXPECT_NEAR(results[1][0], 0, 1e-5);
  }
}

TEST_F(Cpu, DenormalsAreZeroOnEveryWorkerAndNotAfterwards) {
  const Tensor tiny = c.repeating({300, 300}, {1e-21});
  const Tensor denormal = c.repeating({300, 300}, {1e-40}), huge = c.repeating({300, 300}, {1e30});
  for (const HostTensor& y : run({tiny * tiny, denormal * huge, matmul(denormal, huge)})) {
    EXPECT_TRUE(y == HostTensor(DType::kFloat32, y.shape()));
  }
  volatile float small = 1e-21F;
  EXPECT_GT(small * small, 0);
}

// A float that held the running sum would stop growing half way.
TEST_F(Cpu, LongSumsStayAccurate) {
  constexpr int64_t kCount = 1 << 25;
  const Tensor x = copy(broadcast(c.repeating({1}, {1.1}), {kCount}));
  const auto totals = run({sum_squares(x), sum(reshape(x, {kCount / 32, 32}), 0, 1)}, 1);
  EXPECT_NEAR(totals[0][0] / kCount, 1.21, 2e-6);
  EXPECT_NEAR(totals[1][0] / kCount * 32, 1.1, 2e-6);
}

TEST_F(Cpu, BitsDoNotDependOnTheCallingThreadOrOnTheThreadsGranted) {
  const Tensor x = linear(c.normal({300, 96}), c.normal({192, 96}));
  const Tensor heads = reshape(gelu(x), {1, 300, 12, 16});
  const Tensors gradients =
      c.leaf_gradients(sum_squares(attention(heads, heads, heads, {.causal = true})));
  const int offered = omp_get_max_threads();
  const std::vector<HostTensor> expected = run(gradients);
  EXPECT_EQ(omp_get_max_threads(), offered);

  auto beside = std::async(std::launch::async, [&] { return run(gradients); });
  auto starved = std::async(std::launch::async, [&] {
    omp_set_max_active_levels(0);  // Every parallel region of this thread gets one thread.
    return run(gradients);
  });
  EXPECT_TRUE(beside.get() == expected);
  EXPECT_TRUE(starved.get() == expected);
}

}  // namespace
}  // namespace pipefit
