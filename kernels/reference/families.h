#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/reference/operands.h"

namespace pipefit::reference {

struct Loop {
  std::string_view op;
  std::function<void(const Operands&)> run;
};

// Each file of this folder has the loops of one family of ir/ops/.
std::vector<Loop> attention_loops();
std::vector<Loop> batch_norm_loops();
std::vector<Loop> convolution_loops();
std::vector<Loop> creation_loops();
std::vector<Loop> cross_entropy_loops();
std::vector<Loop> dropout_loops();
std::vector<Loop> elementwise_loops();
std::vector<Loop> embedding_loops();
std::vector<Loop> fused_loops();
std::vector<Loop> grid_sample_loops();
std::vector<Loop> indexing_loops();
std::vector<Loop> layer_norm_loops();
std::vector<Loop> matmul_loops();
std::vector<Loop> pooling_loops();
std::vector<Loop> reduction_loops();
std::vector<Loop> resize_loops();
std::vector<Loop> rms_norm_loops();
std::vector<Loop> softmax_loops();
std::vector<Loop> update_loops();

inline constexpr std::array kLoopFamilies = {
    attention_loops, batch_norm_loops,  convolution_loops, creation_loops, cross_entropy_loops,
    dropout_loops,   elementwise_loops, embedding_loops,   fused_loops,    grid_sample_loops,
    indexing_loops,  layer_norm_loops,  matmul_loops,      pooling_loops,  reduction_loops,
    resize_loops,    rms_norm_loops,    softmax_loops,     update_loops};

}  // namespace pipefit::reference
