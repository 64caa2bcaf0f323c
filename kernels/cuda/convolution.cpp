// A convolution takes the first deterministic algorithm, in the order of cuDNN's heuristic, that
// fits the workspace. Nothing is timed, so each run chooses alike. If none fits, the batch is cut
// into pieces; and what cuDNN cannot do even for one image is left to our own direct kernels.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ir/ops/window.h"
#include "kernels/cuda/descriptors.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"
#include "kernels/hints.h"

namespace pipefit::cuda {
namespace {

enum Role : size_t { kX, kWeight, kY };

// The three directions. cuDNN's calls all take (first, second, convolution, result).
struct Forward {
  using Choice = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr Role kFirst = kX, kSecond = kWeight, kResult = kY;
  static constexpr auto kCount = cudnnGetConvolutionForwardAlgorithmMaxCount;
  static constexpr auto kRank = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto kWorkspace = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto kRun = cudnnConvolutionForward;
  static constexpr auto kDirect = convolve;
  static constexpr std::string_view kName = "cudnnConvolutionForward";
  static constexpr std::array<cudnnConvolutionFwdAlgo_t, 0> kAtomic = {};
};

struct ToInput {
  using Choice = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr Role kFirst = kWeight, kSecond = kY, kResult = kX;
  static constexpr auto kCount = cudnnGetConvolutionBackwardDataAlgorithmMaxCount;
  static constexpr auto kRank = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto kWorkspace = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto kRun = cudnnConvolutionBackwardData;
  static constexpr auto kDirect = convolve_to_input;
  static constexpr std::string_view kName = "cudnnConvolutionBackwardData";
  static constexpr std::array kAtomic = {CUDNN_CONVOLUTION_BWD_DATA_ALGO_0};
};

struct ToWeight {
  using Choice = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr Role kFirst = kX, kSecond = kY, kResult = kWeight;
  static constexpr auto kCount = cudnnGetConvolutionBackwardFilterAlgorithmMaxCount;
  static constexpr auto kRank = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto kWorkspace = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto kRun = cudnnConvolutionBackwardFilter;
  static constexpr auto kDirect = convolve_to_weight;
  static constexpr std::string_view kName = "cudnnConvolutionBackwardFilter";
  static constexpr std::array kAtomic = {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0,
                                         CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3};
};

// The op's input that cuDNN takes first. The backward ops start with dy, which it takes second.
template <class Direction>
constexpr size_t kFirstInput = Direction::kSecond == kY ? 1 : 0;

using Shapes = std::array<Extents, 3>;  // By role.

ConvolutionShape shape_of(const Shapes& shapes, const Attributes& attributes) {
  const Window window = Window::of(attributes);
  const auto axis = [&](size_t i) -> ConvolutionAxis {
    return {shapes[kX][2 + i], shapes[kY][2 + i], window.size[i],
            window.stride[i],  window.padding[i], window.dilation[i]};
  };
  const int64_t groups = attributes.integer("groups");
  return {shapes[kX][0], groups, shapes[kWeight][1], shapes[kWeight][0] / groups, axis(0), axis(1)};
}

// How far the tensor advances from one example to the next.
int64_t example_stride(const Shapes& shapes, Role role) {
  return role == kWeight ? 0 : element_count(std::span(shapes[role]).subspan(1));
}

// The most examples that cuDNN can be told of at once. It may be none.
int64_t largest_piece(const Shapes& shapes, const ConvolutionShape& shape) {
  const auto fits = [](const ConvolutionAxis& axis) {
    // A transposed convolution may have fewer windows than its result has room for.
    const int64_t padded = axis.input + 2 * axis.padding;
    return std::max({padded, axis.stride, axis.dilation}) <= kLargestCudnnTensor &&
           axis.output * axis.stride + (axis.taps - 1) * axis.dilation >= padded;
  };
  const auto is_empty = [](const Extents& extents) { return element_count(extents) == 0; };
  if (std::ranges::any_of(shapes, is_empty) || !fits(shape.down) || !fits(shape.across) ||
      element_count(shapes[kWeight]) > kLargestCudnnTensor) {
    return 0;
  }
  const int64_t image = std::max(example_stride(shapes, kX), example_stride(shapes, kY));
  return std::min(shape.batch, kLargestCudnnTensor / image);
}

// Throws for any other failure. cuDNN 9 numbers the causes of a refusal from 3000 to 3999.
bool is_supported(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_NOT_SUPPORTED || status / 1000 == 3) return false;
  check(status, call);
  return true;
}

// These refusals are of the driver, the card or a missing library rather than of the problem. They
// must not pass for a reason to take the slow kernels.
bool blames_installation(cudnnStatus_t status) { return status >= 3005 && status <= 3009; }

// One call of cuDNN, on some examples.
template <class Direction>
class Piece {
 public:
  static std::optional<Piece> choose(cudnnHandle_t cudnn, ConvolutionShape shape, int64_t examples,
                                     const KernelSpec& spec) {
    shape.batch = examples;
    Piece piece(shape, factor_type(spec));
    for (const auto& choice : piece.ranking(cudnn)) {
      if (choice.status != CUDNN_STATUS_SUCCESS || choice.determinism != CUDNN_DETERMINISTIC ||
          std::ranges::count(Direction::kAtomic, choice.algo) != 0) {
        continue;
      }
      // The heuristic's own figure is an estimate, and may be for another math type.
      piece.algorithm_ = choice.algo;
      const auto status =
          piece.ask(Direction::kWorkspace, cudnn, choice.algo, &piece.workspace_bytes_);
      if (is_supported(status, "asking cuDNN for a convolution's workspace") &&
          std::cmp_less_equal(piece.workspace_bytes_, spec.workspace)) {
        return piece;
      }
    }
    return std::nullopt;
  }

  void run(cudnnHandle_t cudnn, const float* first, const float* second, float* result,
           bool accumulate, std::byte* workspace) const {
    const float alpha = 1, beta = accumulate ? 1 : 0;
    check(Direction::kRun(cudnn, &alpha, tensor<Direction::kFirst>(), first,
                          tensor<Direction::kSecond>(), second, descriptors_.convolution.get(),
                          algorithm_, workspace, workspace_bytes_, &beta,
                          tensor<Direction::kResult>(), result),
          Direction::kName);
  }

 private:
  using Choice = Direction::Choice;

  Piece(const ConvolutionShape& shape, DType factors) : descriptors_(shape, factors) {}

  template <Role kRole>
  auto tensor() const {
    return std::get<kRole>(descriptors_.tensors).get();
  }

  cudnnStatus_t ask(auto query, cudnnHandle_t cudnn, auto... rest) const {
    return query(cudnn, tensor<Direction::kFirst>(), tensor<Direction::kSecond>(),
                 descriptors_.convolution.get(), tensor<Direction::kResult>(), rest...);
  }

  // The algorithms, fastest first.
  std::vector<Choice> ranking(cudnnHandle_t cudnn) const {
    int most = 0, count = 0;
    check(Direction::kCount(cudnn, &most), "counting cuDNN's convolution algorithms");
    std::vector<Choice> choices(most);
    const auto status = ask(Direction::kRank, cudnn, most, &count, choices.data());
    if (blames_installation(status)) check(status, "cuDNN cannot run on this machine");
    choices.resize(is_supported(status, "ranking cuDNN's convolution algorithms") ? count : 0);
    return choices;
  }

  Descriptors descriptors_;
  decltype(Choice::algo) algorithm_{};
  size_t workspace_bytes_ = 0;
};

// Works on `examples` at a time, and then on the rest. Gives no kernel if either does not fit.
template <class Direction>
Kernel in_pieces(cudnnHandle_t cudnn, const KernelSpec& spec, const Shapes& shapes,
                 const ConvolutionShape& shape, int64_t examples) {
  const auto whole = Piece<Direction>::choose(cudnn, shape, examples, spec);
  if (!whole) return {};
  const int64_t rest = shape.batch % examples;
  const auto last = rest == 0 ? whole : Piece<Direction>::choose(cudnn, shape, rest, spec);
  if (!last) return {};
  return [=, accumulate = spec.accumulate](const KernelArgs& args) {
    for (int64_t at = 0; at < shape.batch; at += examples) {
      const auto offset = [&](Role role) { return at * example_stride(shapes, role); };
      (at + examples < shape.batch ? whole : last)
          ->run(cudnn, args.input<float>(kFirstInput<Direction>) + offset(Direction::kFirst),
                args.input<float>(1 - kFirstInput<Direction>) + offset(Direction::kSecond),
                args.output<float>(0) + offset(Direction::kResult),
                accumulate || (Direction::kResult == kWeight && at > 0), args.workspace);
    }
  };
}

template <class Direction>
Kernel direct(const Context& context, const KernelSpec& spec, const ConvolutionShape& shape) {
  const int64_t count = spec.outputs[0].count();
  const Grid grid =
      flat_grid(context, Direction::kResult == kWeight ? count * kBlockThreads : count);
  return [=, accumulate = spec.accumulate](const KernelArgs& args) {
    launch(context, Direction::kDirect, grid,
           {shape, args.input<float>(0), args.input<float>(1), args.output<float>(0), count,
            accumulate});
  };
}

template <class Direction>
Kernel make_convolution(const Context& context, const KernelSpec& spec) {
  Shapes shapes;
  shapes[Direction::kFirst] = spec.inputs[kFirstInput<Direction>].shape;
  shapes[Direction::kSecond] = spec.inputs[1 - kFirstInput<Direction>].shape;
  shapes[Direction::kResult] = spec.outputs[0].shape;
  const ConvolutionShape shape = shape_of(shapes, spec.attributes);
  for (int64_t examples = largest_piece(shapes, shape); examples > 0; examples /= 2) {
    if (Kernel kernel = in_pieces<Direction>(context.cudnn, spec, shapes, shape, examples)) {
      return kernel;
    }
  }
  return direct<Direction>(context, spec, shape);
}

}  // namespace

std::vector<CudaOp> convolution_ops() {
  return {{"conv2d", make_convolution<Forward>},
          {"conv2d_backward", make_convolution<ToInput>},
          {"conv2d_weight_backward", make_convolution<ToWeight>}};
}

}  // namespace pipefit::cuda
