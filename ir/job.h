#pragma once

#include "ir/dim.h"
#include "ir/optimizer.h"

namespace pipefit {

// The sizes that a dimension may have in a step.
struct SizeRange {
  int64_t least = 1, most = 1;
  std::vector<int64_t> listed;  // Ascending, from `least` to `most`. If empty, all between those.

  bool operator==(const SizeRange&) const = default;
};

// With the model and the data, this decides the numbers. Devices and plans do not.
struct Job {
  int64_t batch = 1;  // Examples in a step, over all replicas and micro-batches.
  Bindings dims;      // The largest size of each of the model's dimensions.
  Optimizer optimizer;
  LearningRate learning_rate;
  int64_t seed = 0;
  // See kNormGroup. At most the batch, and 1 for a model whose examples do not meet.
  int64_t norm_group = 1;
  // For the dimensions that vary from step to step. Each ends at its size in `dims`.
  std::map<std::string, SizeRange, std::less<>> ranges;
  DType precision = DType::kFloat32;  // Or a half: see ir/training/precision.h.

  // An evaluation that has random draws is the mean over this many.
  int evaluation_draws = 1;

  SizeRange range(std::string_view name) const {
    const auto found = ranges.find(name);
    if (found != ranges.end()) return found->second;
    const int64_t size = dims.at(std::string(name));
    return {size, size};
  }

  int64_t groups() const { return ceil_div(batch, norm_group); }

  // The sizes of a micro-batch of that many examples: the largest, but for those in `given`.
  Bindings sizes(int64_t examples, const Bindings& given = {}) const {
    Bindings all = given;
    all.insert(dims.begin(), dims.end());
    all[kBatch] = examples;
    all[kNormGroup] = norm_group;
    return all;
  }
};

}  // namespace pipefit
