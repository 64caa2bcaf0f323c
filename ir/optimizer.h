#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "ir/ops/update.h"

namespace pipefit {

// PyTorch's formulas, and its defaults for betas and epsilon.
struct Optimizer {
  enum class Kind { kSgd, kAdam, kAdamW, kAdafactor };

  Kind kind = Kind::kAdamW;
  double momentum = 0;  // For SGD.
  double weight_decay = 0;
  double clip = 0;  // The largest norm of the whole gradient, or 0 for no clipping.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  // For the weights whose `group` is 1, 2 and so on. Group 0 has the job's own settings.
  struct Group {
    double rate_factor = 1;  // Of the job's learning rate.
    double weight_decay = 0;

    bool operator==(const Group&) const = default;
  };
  std::vector<Group> groups;

  Optimizer of_group(int group) const;
};

std::string_view name_of(Optimizer::Kind kind);

// A tensor that is kept for a weight, under PyTorch's name. It starts as zeros.
struct StateTensor {
  std::string_view name;
  TensorType type;
};
std::vector<StateTensor> state_of(const Optimizer& optimizer, const TensorType& weight);

// If so, the state has the weight's shape, and one update can serve many weights that lie side by
// side, or any part of one.
bool is_elementwise(const Optimizer& optimizer);

// The `settings` input of the update ops. Steps count from 1.
std::array<double, kUpdateSettingCount> update_settings(const Optimizer& optimizer,
                                                        double learning_rate, int64_t step);

// Those of each group, one after another.
std::vector<double> settings_of_groups(const Optimizer& optimizer, double learning_rate,
                                       int64_t step);

// What every gradient is multiplied by, from the squared norm of all of them.
Tensor clip_factor(const Optimizer& optimizer, Tensor squared_norm);

struct UpdateInputs {
  Tensor weight, gradient, settings, clip_factor;
  Tensors state;
};

// The new weight, then the new state. They come from one kernel, which may overwrite the old.
Tensors apply_update(const Optimizer& optimizer, const UpdateInputs& inputs);

// The new value of a RunningAverage. `examples` is a scalar.
Tensor apply_average(Tensor average, Tensor total, Tensor examples, double momentum);

// A linear rise over the warm-up steps, then a decay that would reach 0 just after the last step.
struct LearningRate {
  enum class Decay { kConstant, kLinear, kCosine };

  double peak = 1e-3;
  int64_t warmup_steps = 0;
  Decay decay = Decay::kConstant;

  double at(int64_t step, int64_t total_steps) const;  // Steps count from 1.
};

}  // namespace pipefit
