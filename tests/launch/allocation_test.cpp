// This program replaces malloc, to see all that a step takes from the heap, in libraries too.

#include <gmock/gmock.h>
#include <malloc.h>

#include <atomic>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "launch/ranks.h"
#include "launch/trainer.h"
#include "models/builtin.h"
#include "runtime/transport/host_transport.h"
#include "tests/support/random_job.h"

namespace {

// Bookkeeping is smaller than this, and the test's smallest activation is larger.
constexpr size_t kLarge = 16 * pipefit::kKiB;
std::atomic<int> large_allocations = 0;

void note(size_t size) { large_allocations += size >= kLarge ? 1 : 0; }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-*): these are glibc's names.
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t size) { return note(size), __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return note(count * size), __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return note(size), __libc_realloc(old, size); }
void* memalign(size_t alignment, size_t size) {
  return note(size), __libc_memalign(alignment, size);
}
void* aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void** out, size_t alignment, size_t size) {
  *out = memalign(alignment, size);
  return *out ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-*)

namespace pipefit {
namespace {

// The large allocations of all ranks in four steps, each with an evaluation, after start-up.
int allocations_in_steps(const KernelTable& kernels) {
  const Model model = make_builtin("gpt:layers=2,width=64,context=128,dropout=0.1,tied=1");
  const Job job{.batch = 7,
                .dims = {{"sequence", 128}},
                .optimizer = {.clip = 1},
                .ranges = {{"sequence", {1, 128}}}};
  const Plan plan =
      make_plan(differentiate(model), job, roomy_cluster(4),
                {.stages = 2, .replicas = 2, .micro_batches = 4, .recompute = Recompute::kAll});
  EXPECT_TRUE(plan.fits());
  const auto zeros = [](const std::string&, int64_t, std::span<std::byte> out) {
    std::memset(out.data(), 0, out.size());
  };
  run_ranks(*thread_worlds(1).front(), 4, [&](World& world) {
    CpuDevice device(kernels);
    HostTransport transport(world, device);
    Trainer trainer(plan, job, world.rank(), device, transport);
    trainer.start();
    // Making the kernels of a new size may allocate on the host. Running them must not.
    const Batch shorter{job.batch, zeros, {{"sequence", 100}}};
    trainer.step(1, 1e-3, shorter);
    world.all_gather("");
    large_allocations = 0;
    world.all_gather("");
    for (int step = 2; step <= 5; ++step) {
      const Batch batch{step == 3 ? 2 : job.batch, zeros};
      trainer.step(step, 1e-3, step == 4 ? shorter : batch);
      EXPECT_EQ(trainer.evaluate(batch).examples, batch.size);
    }
  });
  return large_allocations;
}

TEST(Allocation, NoneAfterStartUp) { EXPECT_EQ(allocations_in_steps(cpu_kernels(1)), 0); }

TEST(Allocation, OfAPlantedKernelIsCounted) {
  KernelTable kernels = cpu_kernels(1);
  kernels["gelu"] = [honest = kernels["gelu"]](const KernelSpec& spec) -> Kernel {
    return [kernel = honest(spec), size = spec.outputs[0].count()](const KernelArgs& args) {
      const std::vector<float> temporary(size);
      kernel(args);
    };
  };
  EXPECT_GT(allocations_in_steps(kernels), 0);
}

}  // namespace
}  // namespace pipefit
