// The op cases on the CUDA back end, on the emulated device.

#include <gmock/gmock.h>

#include <set>

#include "ir/error.h"
#include "ir/ops/convolution.h"
#include "ir/ops/matmul.h"
#include "kernels/cases/checker.h"
#include "kernels/cases/recipes.h"
#include "kernels/cuda/descriptors.h"
#include "kernels/cuda/kernels.h"
#include "tests/emulator/control.h"
#include "tests/kernels/lowest_mask.h"

namespace pipefit {

void PrintTo(const OpCase& op_case, std::ostream* out) { *out << op_case.name; }

namespace cuda {
namespace {

class CudaCases : public testing::TestWithParam<OpCase> {
 protected:
  // A machine for each test, since a fault sticks to its device.
  void SetUp() override {
    emulator::Settings settings = emulator::settings_from_environment();
    settings.capability = 80;
    emulator::reset(settings);
    context.generation = 8;
    check(cudaDeviceGetAttribute(&context.multiprocessors, cudaDevAttrMultiProcessorCount, 0),
          "cudaDeviceGetAttribute");
    check(cudaStreamCreateWithFlags(&context.stream, cudaStreamNonBlocking), "cudaStreamCreate");
    check(cublasCreate(&context.cublas), "cublasCreate");
    check(cublasSetStream(context.cublas, context.stream), "cublasSetStream");
    check(cudnnCreate(&context.cudnn), "cudnnCreate");
    check(cudnnSetStream(context.cudnn, context.stream), "cudnnSetStream");
  }

  void TearDown() override {
    check_release(cudnnDestroy(context.cudnn), "cudnnDestroy");
    check_release(cublasDestroy(context.cublas), "cublasDestroy");
  }

  void visit(std::span<std::byte> memory, const std::function<void(std::byte*)>& call) const {
    void* copy = nullptr;
    check(cudaMalloc(&copy, memory.size()), "cudaMalloc");
    transfer(copy, memory.data(), memory.size());
    const emulator::Counts before = emulator::counts();
    call(static_cast<std::byte*>(copy));
    EXPECT_EQ(emulator::counts().allocations, before.allocations);
    EXPECT_EQ(emulator::counts().synchronizations, before.synchronizations);
    transfer(memory.data(), copy, memory.size());
    check(cudaFree(copy), "cudaFree");
  }

  void transfer(void* to, const void* from, size_t size) const {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, context.stream), "cudaMemcpyAsync");
  }

  std::vector<std::string> faults(DType dtype) const {
    return check_case(GetParam(), dtype, cuda_kernels(context),
                      [this](auto memory, const auto& call) { visit(memory, call); });
  }

  Context context;
};

std::string case_name(const testing::TestParamInfo<OpCase>& info) { return info.param.name; }

TEST_P(CudaCases, AgreeWithTheReference) {
  EXPECT_THAT(faults(DType::kFloat32), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Emulated, CudaCases, testing::ValuesIn(op_cases()), case_name);

std::vector<OpCase> cases_named(const std::set<std::string>& names) {
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [&](const OpCase& op_case) { return !names.contains(op_case.name); });
  return cases;
}

class CudaFloat64 : public CudaCases {};

TEST_P(CudaFloat64, AgreesWithTheReference) {
  EXPECT_THAT(faults(DType::kFloat64), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    Emulated, CudaFloat64,
    testing::ValuesIn(cases_named(
        {"fill_and_iota", "concat", "cast_to_float32", "cast_to_int64", "scale",     "div",
         "less",          "where",  "exp_extremes",    "log_extremes",  "sqrt",      "tanh",
         "erf",           "relu",   "gelu_tails",      "sum",           "sum_large", "max_extremes",
         "sum_squares",   "sin",    "power",           "pow",           "gelu_tanh", "softplus",
         "clamp",         "size",   "gather",          "cumsum",        "argmax",    "top_k"})),
    case_name);

class CudaFloat32Only : public CudaCases {};

TEST_P(CudaFloat32Only, RefusesFloat64) {
  EXPECT_THAT(faults(DType::kFloat64),
              testing::Contains(testing::HasSubstr(GetParam().name + " has no float64 kernel")));
}

INSTANTIATE_TEST_SUITE_P(Emulated, CudaFloat32Only,
                         testing::ValuesIn(cases_named({"layer_norm", "embedding"})), case_name);

OpCase product_case(const std::string& name, const Shape& a, const Shape& b) {
  return {name, [=](CaseBuilder& c) -> Tensors { return {matmul(c.normal(a), c.normal(b))}; }};
}

// In two groups, with a window of 3 x 2.
OpCase convolution_case(const std::string& name, const Shape& x, const Window& window) {
  return {name, [=](CaseBuilder& c) -> Tensors {
            return {conv2d(c.normal(x), c.normal({2, x[1].constant() / 2, 3, 2}), {}, window, 2)};
          }};
}

// Work that one call of a library cannot take, for its size or for want of workspace.
std::vector<OpCase> beyond_the_libraries() {
  return {
      product_case("long_side", {2, 65535 * 16 + 3}, {65535 * 16 + 3, 1}),
      {"no_keys", cases::attention_of({2, 3, 0, 2, 4})},
      product_case("many_matrices", {65537, 1, 2}, {65537, 2, 1}),
      convolution_case("batch_in_pieces", {5, 4, 61, 60}, {.stride = {3, 4}}),
      convolution_case("empty_batch", {0, 4, 5, 5}, {}),
      convolution_case("stride_past_32_bits", {3, 4, 5, 9},
                       {.stride = {int64_t{1} << 32, 2}, .padding = {1, 2}, .dilation = {2, 3}})};
}

INSTANTIATE_TEST_SUITE_P(Limits, CudaCases, testing::ValuesIn(beyond_the_libraries()), case_name);

using CudaAttention = CudaCases;

TEST_F(CudaAttention, AttendsUnderAMaskOfTheLowestFloat) {
  expect_reference_under_lowest_mask(
      cuda_kernels(context), [this](auto memory, const auto& call) { visit(memory, call); });
}

class Libraries : public CudaCases {
 protected:
  // How many of our own kernels the weight gradient of a pointwise convolution launches.
  int64_t own_launches(const Extents& images) {
    const TensorSpec image = {DType::kFloat32, images, dense_strides(images)};
    const KernelSpec spec = {.op = "conv2d_weight_backward",
                             .attributes = Window().attributes().set_dim("groups", 1),
                             .inputs = {image, image},
                             .outputs = {{DType::kFloat32, {1, 1, 1, 1}, {1, 1, 1, 1}}}};
    const Kernel kernel = cuda_kernels(context).at(spec.op)(spec);
    const int64_t before = emulator::counts().launches;
    std::vector<std::byte> memory(spec.workspace + (image.count() + 1) * sizeof(float));
    visit(memory, [&](std::byte* base) {
      std::byte* result = base + spec.workspace;
      kernel(
          {std::vector<const void*>(2, result + sizeof(float)), std::vector<void*>{result}, base});
    });
    return emulator::counts().launches - before;
  }

  // The input gradient of a pointwise convolution, straight from cuDNN. Empty if it refuses.
  std::vector<float> input_gradient(cudnnConvolutionBwdDataAlgo_t algorithm, size_t workspace) {
    const ConvolutionAxis axis = {8, 8, 1, 1, 0, 1};
    const Descriptors descriptors({1, 1, 1, 1, axis, axis});
    std::vector<float> memory(kImage * 3, 3);
    cudnnStatus_t status{};
    visit(std::as_writable_bytes(std::span(memory)), [&](std::byte* base) {
      const auto& [x, weight, y] = descriptors.tensors;
      auto* data = reinterpret_cast<float*>(base);
      const float one = 1, zero = 0;
      status =
          cudnnConvolutionBackwardData(context.cudnn, &one, weight.get(), data + kImage, y.get(),
                                       data + kImage, descriptors.convolution.get(), algorithm,
                                       data + 2 * kImage, workspace, &zero, x.get(), data);
    });
    memory.resize(status == CUDNN_STATUS_SUCCESS ? kImage : 0);
    return memory;
  }

  static constexpr size_t kImage = 64;
};

TEST_F(Libraries, OnlyAnImageThatDoesNotFitTheWorkspaceLeavesCudnn) {
  EXPECT_EQ(own_launches({2, 1, 9, 9}), 0);
  EXPECT_EQ(own_launches({7, 1, 150, 150}), 0);
  EXPECT_EQ(own_launches({1, 1, 300, 300}), 1);
}

TEST_F(Libraries, TheEmulatedCudnnChecksTheWorkspaceAndHasAnAlgorithmThatVaries) {
  constexpr auto kAtomic = CUDNN_CONVOLUTION_BWD_DATA_ALGO_0;
  constexpr auto kOrdered = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  EXPECT_EQ(input_gradient(kOrdered, kImage * sizeof(float)), std::vector<float>(kImage, 9));
  EXPECT_THAT(input_gradient(kOrdered, kImage * sizeof(float) - 1), testing::IsEmpty());
  EXPECT_NE(input_gradient(kAtomic, 0), input_gradient(kAtomic, 0));
}

TEST_F(Libraries, AttentionInHalvesGoesToCudnnFromAmpereOn) {
  if (CUDNN_MAJOR < 9) GTEST_SKIP() << "it needs cuDNN 9";
  const auto runs = [&](const std::string& name) {
    const int64_t before = emulator::counts().cudnn_graph_runs;
    EXPECT_THAT(check_case(cases_named({name}).at(0), DType::kFloat32, cuda_kernels(context),
                           [this](auto memory, const auto& call) { visit(memory, call); }),
                testing::IsEmpty());
    return emulator::counts().cudnn_graph_runs - before;
  };
  // Three trials of both directions. The large call takes 2 pieces forward and 4 backward.
  EXPECT_EQ(runs("attention_bf16"), 3 * (2 + 2 + 2 + 4));
  context.generation = 7;
  EXPECT_EQ(runs("attention_fp16"), 0);
}

TEST_F(Libraries, RowsTooFarApartForCublasAreRefused) {
  const TensorSpec dense = {DType::kFloat32, {2, 2}, {2, 1}};
  const TensorSpec spread = {DType::kFloat32, {2, 2}, {int64_t{1} << 31, 1}};
  const KernelSpec spec = {.op = "matmul", .inputs = {spread, dense}, .outputs = {dense}};
  EXPECT_THROW(cuda_kernels(context).at(spec.op)(spec), InputError);
}

}  // namespace
}  // namespace cuda
}  // namespace pipefit
