#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "kernels/kernel.h"

namespace pipefit::cpu {

// `make` sees only calls that have no float64 operand, and no empty input but for concat's pieces.
// It may still give an empty kernel, to leave a call to the reference back end.
struct TunedOp {
  std::string_view op;
  Kernel (*make)(const KernelSpec& spec, int threads);
};

// Each of these files divides its ops' work among threads, and leaves the inner loops to simd/.
std::vector<TunedOp> adafactor_ops();
std::vector<TunedOp> attention_ops();
std::vector<TunedOp> batch_norm_ops();
std::vector<TunedOp> convolution_ops();
std::vector<TunedOp> cross_entropy_ops();
std::vector<TunedOp> dropout_ops();
std::vector<TunedOp> elementwise_ops();
std::vector<TunedOp> embedding_ops();
std::vector<TunedOp> fused_ops();
std::vector<TunedOp> grid_sample_ops();
std::vector<TunedOp> indexing_ops();
std::vector<TunedOp> integer_ops();
std::vector<TunedOp> layer_norm_ops();
std::vector<TunedOp> matmul_ops();
std::vector<TunedOp> movement_ops();
std::vector<TunedOp> pooling_ops();
std::vector<TunedOp> reduction_ops();
std::vector<TunedOp> resize_ops();
std::vector<TunedOp> softmax_ops();
std::vector<TunedOp> update_ops();

// These see only calls that have a float32 operand.
inline constexpr std::array kTunedFamilies = {
    adafactor_ops, attention_ops,   batch_norm_ops, convolution_ops, cross_entropy_ops,
    dropout_ops,   elementwise_ops, embedding_ops,  grid_sample_ops, layer_norm_ops,
    pooling_ops,   reduction_ops,   resize_ops,     softmax_ops,     update_ops};

// These see floats of 32 and of 16 bits. No others see a half.
inline constexpr std::array kHalfFamilies = {fused_ops, matmul_ops};

// These see only calls that have no float.
inline constexpr std::array kIntegerFamilies = {integer_ops};

inline constexpr std::array kAnyTypeFamilies = {indexing_ops, movement_ops};

}  // namespace pipefit::cpu
