// Single CPU kernels and transports, under Google Benchmark. The kernels are the distinct calls of
// the built-in models' steps:
//
//   ./run ninja -C build/release pipefit_micro
//   ./run pipefit_micro --benchmark_filter=gpt/matmul

#include <benchmark/benchmark.h>
#include <fmt/ranges.h>

#include <map>
#include <numeric>
#include <thread>

#include "kernels/cpu/kernels.h"
#include "models/builtin.h"
#include "partition/cost.h"
#include "partition/device_list.h"
#include "partition/plan.h"
#include "runtime/binder.h"
#include "runtime/transport/ring.h"

namespace pipefit {
namespace {

constexpr Bytes kWorkspace = 16 * kMiB;

// Aligned as a buffer of an arena is.
class Memory {
 public:
  explicit Memory(Bytes bytes, float value = 0) : floats_((bytes + kAlignment) / 4 + 1, value) {}
  std::byte* data() {
    auto* start = reinterpret_cast<std::byte*>(floats_.data());
    return start + (kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment);
  }

 private:
  std::vector<float> floats_;
};

// Whole numbers are zeros, which every index may be.
Memory memory_for(const TensorSpec& tensor) {
  int64_t span = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    span += std::max<int64_t>(tensor.shape[axis] - 1, 0) * tensor.strides[axis];
  return Memory(span * size_of(tensor.dtype), tensor.dtype == DType::kFloat32 ? 0.01F : 0);
}

void time_kernel(benchmark::State& state, const KernelSpec& spec, const Effort& effort) {
  const Kernel kernel = cpu_kernels(1).at(spec.op)(spec);
  std::vector<Memory> held;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  inputs.reserve(spec.inputs.size());
  outputs.reserve(spec.outputs.size());
  for (const TensorSpec& input : spec.inputs)
    inputs.push_back(held.emplace_back(memory_for(input)).data());
  for (const TensorSpec& output : spec.outputs)
    outputs.push_back(held.emplace_back(memory_for(output)).data());
  Memory workspace(spec.workspace);
  while (state.KeepRunning()) kernel({inputs, outputs, workspace.data()});
  // Each thread counts its own iterations, and the library adds the threads up.
  state.counters["flops"] = {effort.flops * state.iterations(), benchmark::Counter::kIsRate};
  state.SetBytesProcessed(static_cast<int64_t>(effort.bytes) * state.iterations());
}

std::string shapes_of(const KernelSpec& spec) {
  std::vector<std::string> shapes;
  shapes.reserve(spec.inputs.size());
  for (const TensorSpec& input : spec.inputs)
    shapes.push_back(fmt::format("{}{}", fmt::join(input.shape, "x"), input.is_dense() ? "" : "'"));
  return fmt::format("{}{}", fmt::join(shapes, ","), spec.accumulate ? "+" : "");
}

void add_kernels(const std::string& model, const Job& job) {
  const TrainingGraph training = differentiate(make_builtin(model));
  const Cluster cluster = make_cluster(parse_device_list("cpu"), {.memory = 64 * kGiB});
  const Program program = make_plan(training, job, cluster, {.micro_batches = 1}).programs.front();
  std::map<std::string, std::pair<KernelSpec, Effort>> distinct;
  for (const Body& body : program.bodies) {
    for (const Instruction& instruction : body.instructions) {
      const auto* call = std::get_if<RunKernel>(&instruction.action);
      if (!call) continue;
      const KernelSpec spec = kernel_spec(*call, program.largest, kWorkspace);
      distinct.try_emplace(fmt::format("{}/{}/{}", model, spec.op, shapes_of(spec)), spec,
                           effort_of(*call, program.largest));
    }
  }
  for (const auto& [name, call] : distinct)
    benchmark::RegisterBenchmark(name, time_kernel, call.first, call.second)->UseRealTime();
}

// Two cores at once. The suite takes the best of these as the machine's limit.
void add_limits() {
  for (const int64_t size : {256, 512, 1024}) {
    const TensorSpec square{DType::kFloat32, {size, size}, {size, 1}};
    const KernelSpec spec{"matmul", {}, {square, square}, {square}, false, kWorkspace};
    benchmark::RegisterBenchmark(fmt::format("limit/{}", size), time_kernel, spec,
                                 Effort{.flops = 2.0 * size * size * size})
        ->Threads(2)
        ->UseRealTime();
  }
}

// Between two threads, of which the second follows the first's count of turns.
template <class Turn>
void time_transport(benchmark::State& state, const Turn& turn) {
  const auto worlds = thread_worlds(2);
  const auto bytes = static_cast<size_t>(state.range(0));
  const std::jthread other([&, turns = state.max_iterations] {
    std::vector<std::byte> data(bytes), staging(kMiB);
    for (int64_t i = 0; i < turns; ++i) turn(*worlds[1], data, staging);
  });
  std::vector<std::byte> data(bytes), staging(kMiB);
  while (state.KeepRunning()) turn(*worlds[0], data, staging);
  state.SetBytesProcessed(state.range(0) * state.iterations());
}

void add_transports() {
  using Data = std::span<std::byte>;
  const auto send = [](benchmark::State& state) {
    time_transport(state, [](World& world, Data data, Data /*staging*/) {
      world.rank() == 0 ? world.send({1, data}) : world.receive({0, data});
    });
  };
  const auto sum = [](benchmark::State& state) {
    time_transport(state, [](World& world, Data data, Data staging) {
      ring_all_reduce(world, std::array{0, 1}, data, DType::kFloat32, AllReduce::Half::kBoth,
                      staging);
    });
  };
  for (auto* each : {benchmark::RegisterBenchmark("threads/send", send),
                     benchmark::RegisterBenchmark("threads/all_reduce", sum)}) {
    each->RangeMultiplier(32)->Range(kKiB, 32 * kMiB)->UseRealTime();
  }
}

}  // namespace
}  // namespace pipefit

int main(int argc, char** argv) {
  using namespace pipefit;
  try {
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
    add_limits();
    add_kernels("gpt", {.batch = 1, .dims = {{"sequence", 256}}});
    add_kernels("resnet", {.batch = 16, .norm_group = 16});
    add_transports();
    benchmark::RunSpecifiedBenchmarks();
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
