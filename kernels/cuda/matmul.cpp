// cuBLAS is column-major, so it sees each of our matrices transposed: it computes y' = b' x a'.
// Its default math mode keeps all the bits of float32. Halves go to the tensor cores, with sums in
// float32.

#include "kernels/cuda/device/matmul.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "ir/ops/matmul.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/layout.h"

namespace pipefit::cuda {
namespace {

// One call gets at most this much. cuBLAS takes 32-bit sizes, and within these bounds no kernel of
// its own can pass the 65,535 blocks that a grid has along y and z.
constexpr int64_t kLongestSide = int64_t{65535} * 16;
constexpr int64_t kMostGroups = 65535;

cudaDataType data_type(DType dtype) {
  return !is_half(dtype) ? CUDA_R_32F : dtype == DType::kBFloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

// One factor of the product.
struct Factor {
  bool row_major;
  int64_t leading;  // The stride of the axis whose elements are not adjacent.
  int64_t group_stride;

  // The stride of an axis of size 1 may be anything, but cuBLAS checks it.
  explicit Factor(const TensorSpec& x) : group_stride(x.strides[0]) {
    const int64_t rows = x.shape.end()[-2], columns = x.shape.back();
    const int64_t down = rows == 1 ? columns : x.strides.end()[-2];
    row_major = (columns == 1 || x.strides.back() == 1) && down >= columns;
    leading = row_major ? down : x.strides.back();
  }

  cublasOperation_t operation() const { return row_major ? CUBLAS_OP_N : CUBLAS_OP_T; }

  int64_t offset(int64_t group, int64_t row, int64_t column) const {
    return group * group_stride + (row_major ? row * leading + column : column * leading + row);
  }
};

class Matmul {
 public:
  Matmul(const Context& context, const KernelSpec& spec)
      : context_(context),
        a_(spec.inputs[0]),
        b_(spec.inputs[1]),
        factors_(spec.inputs[0].dtype),
        result_(spec.outputs[0].dtype),
        m_(spec.outputs[0].shape.end()[-2]),
        n_(spec.outputs[0].shape.back()),
        k_(spec.inputs[0].shape.back()),
        groups_(spec.outputs[0].count() / (m_ * n_)),
        // cuBLAS documents that the stride of a batch must not be zero.
        groups_at_once_(a_.group_stride == 0 || b_.group_stride == 0 ? 1 : kMostGroups),
        in_panels_(spec.attributes.has(kPanels)),
        columns_at_once_(in_panels_ ? kPanelColumns : kLongestSide),
        workspace_(spec.workspace),
        bias_(spec.inputs.size() == 3),
        accumulate_(spec.accumulate) {
    const int64_t widest = std::max({a_.leading, b_.leading, n_});
    if (widest > std::numeric_limits<int>::max()) {
      reject(
          "matmul: the rows of a matrix are {} elements apart, and cuBLAS allows fewer than "
          "2^31. Use a smaller micro-batch or a narrower layer.",
          widest);
    }
  }

  void operator()(const KernelArgs& args) const {
    if (bias_ || k_ == 0) start_from_bias(args);
    // With the plan's workspace cuBLAS takes none of its own, and picks the same kernel each time.
    check(cublasSetWorkspace(context_.cublas, args.workspace, workspace_), "cublasSetWorkspace");
    if (is_half(result_)) {
      // Or it may round partial sums to the type of the result.
      check(cublasSetMathMode(context_.cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
            "cublasSetMathMode");
    }
    for (int64_t group = 0; group < groups_; group += groups_at_once_) {
      for (int64_t i = 0; i < m_; i += kLongestSide) {
        for (int64_t j = 0; j < n_; j += columns_at_once_) {
          for (int64_t k = 0; k < k_; k += kLongestSide) multiply(args, group, i, j, k);
        }
      }
    }
  }

 private:
  void start_from_bias(const KernelArgs& args) const {
    const int64_t rows = groups_ * m_;
    launch(context_, spread_bias, row_grid(context_, rows, n_),
           {args.outputs[0], storage_of(result_), bias_ ? args.input<float>(2) : nullptr, rows, n_,
            accumulate_});
  }

  // The piece that starts at these indices.
  void multiply(const KernelArgs& args, int64_t group, int64_t i, int64_t j, int64_t k) const {
    const auto piece = [](int64_t rest) { return static_cast<int>(std::min(rest, kLongestSide)); };
    const int rows = piece(m_ - i), columns = piece(std::min(n_ - j, columns_at_once_)),
              depth = piece(k_ - k);
    const int count = static_cast<int>(std::min(groups_ - group, groups_at_once_));
    const float alpha = 1, beta = bias_ || accumulate_ || k > 0 ? 1 : 0;
    const void* a = args.input<std::byte>(0) + a_.offset(group, i, k) * size_of(factors_);
    const int64_t in_b = in_panels_ ? b_.offset(j / kPanelColumns, k, 0) : b_.offset(group, k, j);
    const void* b = args.input<std::byte>(1) + in_b * size_of(factors_);
    void* y = args.output<std::byte>(0) + ((group * m_ + i) * n_ + j) * size_of(result_);
    const cudaDataType in = data_type(factors_), out = data_type(result_);
    const auto floats = [](const void* data) { return static_cast<const float*>(data); };
    const auto call = [&](std::string_view name, auto gemm, auto... operands) {
      check(gemm(context_.cublas, b_.operation(), a_.operation(), columns, rows, depth, &alpha,
                 operands...),
            name);
    };
    if (is_half(factors_) && count == 1) {
      call(
          "cublasGemmEx",
          [](auto... all) { return cublasGemmEx(all..., CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT); },
          b, in, b_.leading, a, in, a_.leading, &beta, y, out, n_);
    } else if (is_half(factors_)) {
      call(
          "cublasGemmStridedBatchedEx",
          [](auto... all) {
            return cublasGemmStridedBatchedEx(all..., CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
          },
          b, in, b_.leading, b_.group_stride, a, in, a_.leading, a_.group_stride, &beta, y, out, n_,
          m_ * n_, count);
    } else if (count == 1) {
      call("cublasSgemm", cublasSgemm, floats(b), b_.leading, floats(a), a_.leading, &beta,
           static_cast<float*>(y), n_);
    } else {
      call("cublasSgemmStridedBatched", cublasSgemmStridedBatched, floats(b), b_.leading,
           b_.group_stride, floats(a), a_.leading, a_.group_stride, &beta, static_cast<float*>(y),
           n_, m_ * n_, count);
    }
  }

  Context context_;
  Factor a_, b_;
  DType factors_, result_;
  int64_t m_, n_, k_, groups_, groups_at_once_;
  bool in_panels_;
  int64_t columns_at_once_;
  Bytes workspace_;
  bool bias_, accumulate_;
};

Kernel make_matmul(const Context& context, const KernelSpec& spec) { return Matmul(context, spec); }

}  // namespace

std::vector<CudaOp> matmul_ops() { return {{"matmul", make_matmul}}; }

}  // namespace pipefit::cuda
