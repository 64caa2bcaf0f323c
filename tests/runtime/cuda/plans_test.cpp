#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"
#include "launch/job/gpus.h"
#include "runtime/gpu_module.h"
#include "tests/emulator/control.h"
#include "tests/support/random_run.h"

namespace pipefit {
namespace {

constexpr int kGpus = 6;

Rig gpu_rig(const Plan& plan, World& world) {
  std::unique_ptr<Gpu> gpu = pipefit_gpu_module_backend()->open(world.rank());
  gpu->set_host_kernels(cpu_kernels(1));
  std::unique_ptr<Transport> transport = gpu->connect(world, connections_of(plan));
  return {std::move(gpu), std::move(transport)};
}

Numbers train_on_gpus(const Case& c, const Plan& plan, uint64_t order) {
  // With little memory to spare, kernels are launched one by one.
  const bool has_graphs = order % 2 == 0;
  emulator::reset({.seed = order,
                   .gpus = kGpus,
                   .memory = size_t{has_graphs ? 320U : 156U} * kMiB,
                   .forbid_late_allocation = true});
  Numbers numbers = train(c, plan, true, gpu_rig);
  EXPECT_EQ(emulator::last_complaint(), "");
  EXPECT_EQ(emulator::counts().graph_launches > 0, has_graphs);
  return numbers;
}

// Up to the rounding of float32, on the scale of each tensor.
void expect_close(const Numbers& found, const Numbers& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, values] : expected) {
    double scale = 1;
    for (const double value : values) scale = std::max(scale, std::abs(value));
    EXPECT_THAT(found.at(name), testing::Pointwise(testing::DoubleNear(1e-4 * scale), values))
        << name;
  }
}

// The emulator is slow, so it runs only the plans that have a level which has been rare so far.
TEST(GpuPlans, GiveTheReferenceNumbersInAnyStreamOrderWithAndWithoutGraphs) {
  constexpr int kEnough = 4;
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const Case c = random_case(dice, DType::kFloat32);
    const Plan plan = random_plan(dice, differentiate(c.model), c.job, kGpus);
    std::map<std::string, int> with_it = seen;
    count_levels(plan, with_it);
    const auto is_wanted = [&](const auto& level) {
      return seen[level.first] < std::min(kEnough, level.second);
    };
    if (std::ranges::count_if(with_it, is_wanted) == 0) continue;
    seen = with_it;

    const Numbers numbers = train_on_gpus(c, plan, seed);
    expect_close(numbers, train(c, plan, true));
    EXPECT_EQ(train_on_gpus(c, plan, seed + 1), numbers);
  }
  EXPECT_THAT(seen, testing::Each(testing::Pair(testing::_, testing::Ge(kEnough))));
}

}  // namespace
}  // namespace pipefit
