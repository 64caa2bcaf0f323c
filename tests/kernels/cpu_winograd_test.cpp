// Convolutions that are too large for the reference. On small integers the transforms are exact, so
// they must give the very bits of the plain way, which the least workspace forces.

#include <gmock/gmock.h>

#include "ir/ops/convolution.h"
#include "ir/ops/elementwise.h"
#include "kernels/cases/case_builder.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/winograd.h"

namespace pipefit {
namespace {

struct WinogradSizes {
  int64_t batch, channels, height, width, outputs;
  Window::Pair padding;
};

Kernel with_winograd(cpu::Pass pass, int threads, KernelSpec spec) {
  spec.workspace = 32 * kMiB;
  const Kernel kernel = cpu::make_winograd(pass, spec, threads);
  EXPECT_TRUE(kernel) << spec.op;
  spec.workspace = kLeastWorkspace;
  EXPECT_FALSE(cpu::make_winograd(pass, spec, threads));
  return [kernel](KernelArgs args) {
    std::vector<float> workspace(8 * kMiB, NAN);
    args.workspace = reinterpret_cast<std::byte*>(workspace.data());
    kernel(args);
  };
}

TEST(CpuWinograd, IsExactOnSmallIntegers) {
  for (const auto [batch, channels, height, width, outputs, padding] :
       {WinogradSizes{3, 17, 9, 11, 35, {1, 1}},
        {40, 300, 1, 2, 270, {1, 1}},
        {1, 16, 7, 301, 70, {0, 2}},
        {5, 70, 23, 13, 16, {2, 0}},
        {7, 520, 8, 7, 130, {1, 1}}}) {
    CaseGraph built;
    CaseBuilder c(built, DType::kFloat32);
    const auto draw = [&](const Shape& shape) { return cast(c.integers(shape, -3, 3), c.dtype()); };
    const Tensor x = draw({batch, channels, height, width}),
                 weight = draw({outputs, channels, 3, 3});
    const Tensor y = conv2d(x, weight, {}, {.padding = padding}), dy = draw(y.shape());
    Attributes attributes = built.graph.node(y.value().producer).attributes;
    const Tensor dweight = c.apply_one("conv2d_weight_backward", {dy, x}, attributes);
    const Tensor dx =
        c.apply_one("conv2d_backward", {dy, weight}, attributes.set_dims("shape", x.shape()));
    const std::vector<ValueId> results = ids_of({y, dx, dweight});
    const auto expected = interpret(built.graph, built.sources, results, cpu_kernels(1));
    for (const int threads : {1, 3}) {
      KernelTable kernels = cpu_kernels(1);
      kernels["conv2d"] = std::bind_front(with_winograd, cpu::Pass::kForward, threads);
      kernels["conv2d_backward"] = std::bind_front(with_winograd, cpu::Pass::kBackward, threads);
      kernels["conv2d_weight_backward"] =
          std::bind_front(with_winograd, cpu::Pass::kWeightBackward, threads);
      EXPECT_TRUE(interpret(built.graph, built.sources, results, kernels) == expected)
          << channels << " channels, " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace pipefit
