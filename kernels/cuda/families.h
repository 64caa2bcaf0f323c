#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "kernels/cuda/context.h"

namespace pipefit::cuda {

struct CudaOp {
  std::string_view op;
  Kernel (*make)(const Context& context, const KernelSpec& spec);
};

// Each file of this folder gives one family of kernels.
std::vector<CudaOp> attention_ops();
std::vector<CudaOp> batch_norm_ops();
std::vector<CudaOp> convolution_ops();
std::vector<CudaOp> cross_entropy_ops();
std::vector<CudaOp> dropout_ops();
std::vector<CudaOp> embedding_ops();
std::vector<CudaOp> grid_sample_ops();
std::vector<CudaOp> indexing_ops();
std::vector<CudaOp> layer_norm_ops();
std::vector<CudaOp> map_ops();
std::vector<CudaOp> matmul_ops();
std::vector<CudaOp> pooling_ops();
std::vector<CudaOp> reduction_ops();
std::vector<CudaOp> resize_ops();
std::vector<CudaOp> softmax_ops();
std::vector<CudaOp> update_ops();

// These take every type that their ops allow.
inline constexpr std::array kAnyTypeFamilies = {indexing_ops, map_ops, reduction_ops};

// These never see a float64 operand.
inline constexpr std::array kFloat32Families = {
    attention_ops, batch_norm_ops,  convolution_ops, cross_entropy_ops, dropout_ops,
    embedding_ops, grid_sample_ops, layer_norm_ops,  matmul_ops,        pooling_ops,
    resize_ops,    softmax_ops,     update_ops};

}  // namespace pipefit::cuda
