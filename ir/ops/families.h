#pragma once

#include <array>
#include <vector>

#include "ir/op.h"

namespace pipefit {

// Each file of this folder defines one family of ops. Its header states what their kernels compute.
std::vector<Op> activation_ops();
std::vector<Op> attention_ops();
std::vector<Op> batch_norm_ops();
std::vector<Op> convolution_ops();
std::vector<Op> creation_ops();
std::vector<Op> cross_entropy_ops();
std::vector<Op> dropout_ops();
std::vector<Op> elementwise_ops();
std::vector<Op> embedding_ops();
std::vector<Op> function_ops();
std::vector<Op> fused_ops();
std::vector<Op> grid_sample_ops();
std::vector<Op> indexing_ops();
std::vector<Op> layer_norm_ops();
std::vector<Op> matmul_ops();
std::vector<Op> pooling_ops();
std::vector<Op> reduction_ops();
std::vector<Op> resize_ops();
std::vector<Op> rms_norm_ops();
std::vector<Op> softmax_ops();
std::vector<Op> update_ops();
std::vector<Op> view_ops();

inline constexpr std::array kOpFamilies = {
    activation_ops,    attention_ops,   batch_norm_ops,  convolution_ops, creation_ops,
    cross_entropy_ops, dropout_ops,     elementwise_ops, embedding_ops,   function_ops,
    fused_ops,         grid_sample_ops, indexing_ops,    layer_norm_ops,  matmul_ops,
    pooling_ops,       reduction_ops,   resize_ops,      rms_norm_ops,    softmax_ops,
    update_ops,        view_ops};

}  // namespace pipefit
