#pragma once

// Attention under a mask of the most negative float that hides all of some queries' keys. It is no
// op case: the result there is flat although its gradient is not 0, which fails finite differences,
// and so sensitive to the mask that the checker would allow any error.

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>

#include "ir/ops/attention.h"
#include "ir/ops/elementwise.h"
#include "ir/program.h"
#include "kernels/cases/checker.h"
#include "kernels/reference/kernels.h"

namespace pipefit {

inline std::vector<HostTensor> run_on_device(const KernelTable& kernels, const DeviceVisit& visit,
                                             const HostCall& call) {
  std::vector<std::byte> memory(call.spec.workspace);
  const auto place = [&](const HostTensor& tensor) {
    const size_t start = memory.size();
    memory.resize(start + ceil_div(std::ssize(tensor.bytes()), kAlignment) * kAlignment);
    std::ranges::copy(tensor.bytes(), memory.begin() + start);
    return start;
  };
  std::vector<size_t> input_starts, output_starts;
  std::vector<HostTensor> results;
  for (const auto& [storage, offset] : call.inputs) {
    input_starts.push_back(place(*storage) + offset * size_of(storage->dtype()));
  }
  for (const TensorSpec& spec : call.spec.outputs) {
    output_starts.push_back(place(results.emplace_back(spec.dtype, spec.shape)));
  }
  const Kernel kernel = make_kernel(kernels, call.spec);
  visit(memory, [&](std::byte* base) {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    inputs.reserve(input_starts.size());
    outputs.reserve(output_starts.size());
    for (const size_t start : input_starts) inputs.push_back(base + start);
    for (const size_t start : output_starts) outputs.push_back(base + start);
    kernel({inputs, outputs, base});
  });
  for (size_t i = 0; i < results.size(); ++i) {
    const std::span<std::byte> bytes = results[i].bytes();
    std::copy_n(memory.begin() + output_starts[i], bytes.size(), bytes.begin());
  }
  return results;
}

inline void expect_reference_under_lowest_mask(const KernelTable& kernels,
                                               const DeviceVisit& visit = visit_host) {
  constexpr int64_t kQueries = 5, kKeys = 70;
  CaseGraph built;
  CaseBuilder c(built, DType::kFloat32);
  // Query 0 sees three keys, so its second tile is hidden. The others see none.
  std::vector<double> mask(3, 0);
  mask.resize(kQueries * kKeys, std::numeric_limits<float>::lowest());
  const Tensor bias = c.repeating({kQueries, kKeys}, mask) + c.normal({kQueries, kKeys});
  const Tensor q = c.normal({1, kQueries, 2, 4}), k = c.normal({1, kKeys, 2, 4});
  const Tensor y = attention(q, k, c.normal(k.shape()), {.bias = bias});
  Tensors results = c.leaf_gradients(c.random_projection({y}));
  results.push_back(y);

  const auto expected = interpret(built.graph, built.sources, ids_of(results), reference_kernels());
  const auto run = [&](const HostCall& call) { return run_on_device(kernels, visit, call); };
  const auto actual = interpret_with(built.graph, built.sources, ids_of(results), run, {});
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_THAT(actual[i].values(),
                testing::Pointwise(testing::DoubleNear(1e-5), expected[i].values()))
        << "result " << i;
  }
}

}  // namespace pipefit
