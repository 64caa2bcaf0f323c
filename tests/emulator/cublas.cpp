// cuBLAS, from its manual: matrices are column-major, and scalars are read on the host at the call.

#include <cublas_v2.h>

#include <algorithm>

#include "tests/emulator/library.h"
#include "tests/emulator/product.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

struct cublasContext : pipefit::emulator::LibraryHandle {
  void* workspace = nullptr;  // Null for the library's own.
  size_t workspace_size = 0;
  bool has_own_workspace = false;
};

namespace pipefit::emulator {
namespace {

constexpr size_t kLeastWorkspace = 16 << 10, kOwnWorkspace = 4 << 20;

// One matrix of each product in a batch.
struct Operand {
  const void* data;
  cublasOperation_t operation;
  int rows, columns;  // After the operation.
  int leading;
  int64_t stride;
  Format format = Format::kFloat32;

  bool is_plain() const { return operation == CUBLAS_OP_N; }
  int stored_rows() const { return is_plain() ? rows : columns; }
  int stored_columns() const { return is_plain() ? columns : rows; }

  // In elements, from the first to past the last.
  int64_t extent() const {
    return rows == 0 || columns == 0 ? 0 : int64_t{stored_columns() - 1} * leading + stored_rows();
  }

  const char* objection(int count) const {
    if (!is_plain() && operation != CUBLAS_OP_T && operation != CUBLAS_OP_C)
      return "no such operation";
    if (rows < 0 || columns < 0 || count < 0) return "a size is negative";
    if (leading < std::max(1, stored_rows())) return "a leading dimension is too small";
    if (count > 1 && stride == 0) return "a stride is zero";
    return nullptr;
  }

  // These two are for queued work only.
  void* start(int index, std::string_view name) const {
    const void* first = static_cast<const std::byte*>(data) + index * stride * size_of(format);
    require_elements(format, first, extent(), name);
    return const_cast<void*>(first);
  }

  // Halves are widened into `copy`.
  Matrix matrix(int index, std::string_view name, std::vector<float>& copy) const {
    const void* first = start(index, name);
    if (format != Format::kFloat32) {
      copy.resize(extent());
      for (int64_t i = 0; i < extent(); ++i) copy[i] = load(format, first, i);
      first = copy.data();
    }
    const Matrix stored = {static_cast<const float*>(first), stored_rows(), stored_columns(), 1,
                           leading};
    return is_plain() ? stored : stored.transposed();
  }
};

void multiply(const Operand& a, const Operand& b, const Operand& c, Blend blend, int index) {
  std::vector<float> wide_a, wide_b;
  const std::vector<float> result =
      product(a.matrix(index, "A", wide_a), b.matrix(index, "B", wide_b));
  void* const to = c.start(index, "C");
  for (int64_t j = 0; j < c.columns; ++j) {
    for (int64_t i = 0; i < c.rows; ++i) {
      float value = load(c.format, to, j * c.leading + i);
      blend.store(result[i * c.columns + j], value);
      store(c.format, to, j * c.leading + i, value);
    }
  }
}

Format format_of(cudaDataType type) {
  return type == CUDA_R_16BF  ? Format::kBFloat16
         : type == CUDA_R_16F ? Format::kFloat16
                              : Format::kFloat32;
}

cublasStatus_t gemm(const char* call, cublasHandle_t handle, const float* alpha, const Operand& a,
                    const Operand& b, const float* beta, const Operand& c, int count) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const auto invalid = [&](const char* why) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, call, why);
  };
  for (const Operand& operand : {a, b, c}) {
    if (const char* why = operand.objection(count)) return invalid(why);
  }
  if (!alpha || !beta) return invalid("alpha or beta is null");
  if (count > 1 && std::abs(c.stride) < int64_t{c.rows} * c.columns)
    return invalid("the results overlap");
  if (handle->device != current_device()) {
    return refuse(CUBLAS_STATUS_EXECUTION_FAILED, call, "the handle is another device's");
  }
  if (!handle->workspace && !handle->has_own_workspace) {
    if (!handle->hold(kOwnWorkspace)) return CUBLAS_STATUS_ALLOC_FAILED;
    handle->has_own_workspace = true;
  }
  if (handle->workspace && handle->workspace_size < kLeastWorkspace) {
    return refuse(CUBLAS_STATUS_ALLOC_FAILED, call, "the workspace is under 16 KiB");
  }
  const auto work = [=, blend = Blend{*alpha, *beta}, workspace = handle->workspace,
                     size = handle->workspace_size] {
    require_device_memory(workspace, size, "the workspace");
    scribble(workspace, std::min(size, kLeastWorkspace));
    for (int index = 0; index < count; ++index) multiply(a, b, c, blend, index);
  };
  return enqueue(handle->stream, call, work) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                            : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace
}  // namespace pipefit::emulator

using namespace pipefit::emulator;

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) return CUBLAS_STATUS_SUCCESS;
  return refuse(CUBLAS_STATUS_INVALID_VALUE, "cublasSetMathMode", "that mode is not emulated");
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = create_handle<cublasContext>();
  return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  destroy_handle(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  if (!value) return CUBLAS_STATUS_INVALID_VALUE;
  *value = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
           : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                   : CUBLAS_VER_PATCH;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
    default:
      return "a status that the emulator never gives";
  }
}

// It also goes back to the library's own workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = stream;
  return cublasSetWorkspace(handle, nullptr, 0);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t size) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "cublasSetWorkspace", "not aligned to 256 bytes");
  }
  handle->workspace = workspace;
  handle->workspace_size = size;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  return gemm("cublasSgemm", handle, alpha, {a, transa, m, k, lda, 0}, {b, transb, k, n, ldb, 0},
              beta, {c, CUBLAS_OP_N, m, n, ldc, 0}, 1);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int count) {
  return gemm("cublasSgemmStridedBatched", handle, alpha, {a, transa, m, k, lda, stride_a},
              {b, transb, k, n, ldb, stride_b}, beta, {c, CUBLAS_OP_N, m, n, ldc, stride_c}, count);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType b_type, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  const char* const name = "cublasGemmEx";
  if (format_of(a_type) == Format::kFloat32 || b_type != a_type ||
      (c_type != a_type && c_type != CUDA_R_32F) || compute != CUBLAS_COMPUTE_32F) {
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, name, "the types do not go together");
  }
  if (capability() < (a_type == CUDA_R_16BF ? 80 : 50))
    return refuse(CUBLAS_STATUS_ARCH_MISMATCH, name, "the card lacks the type");
  return gemm(name, handle, static_cast<const float*>(alpha),
              {a, transa, m, k, lda, stride_a, format_of(a_type)},
              {b, transb, k, n, ldb, stride_b, format_of(b_type)}, static_cast<const float*>(beta),
              {c, CUBLAS_OP_N, m, n, ldc, stride_c, format_of(c_type)}, count);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
