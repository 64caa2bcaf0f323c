#include "ir/optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/ops/adafactor.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"

namespace pipefit {
namespace {

// torch.optim.Adafactor's beta2_decay, eps[1] and d.
constexpr double kBetaDecay = -0.8, kLeastScale = 1e-3, kThreshold = 1;

Attributes adafactor_attributes(const Optimizer& optimizer, DType dtype) {
  const double epsilon = dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon();
  Attributes attributes;
  attributes.set_real("weight_decay", optimizer.weight_decay).set_real("epsilon", epsilon);
  return attributes.set_real("least_scale", kLeastScale).set_real("threshold", kThreshold);
}

}  // namespace

std::string_view name_of(Optimizer::Kind kind) {
  constexpr std::array kNames = {"sgd", "adam", "adamw", "adafactor"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<StateTensor> state_of(const Optimizer& optimizer, const TensorType& weight) {
  if (optimizer.kind == Optimizer::Kind::kAdafactor) {
    if (weight.shape.size() < 2) return {{"variance", weight}};
    TensorType rows = weight, columns = weight;
    rows.shape.back() = 1;
    columns.shape[weight.shape.size() - 2] = 1;
    return {{"row_var", rows}, {"col_var", columns}};
  }
  if (optimizer.kind != Optimizer::Kind::kSgd) return {{"exp_avg", weight}, {"exp_avg_sq", weight}};
  if (optimizer.momentum != 0) return {{"momentum_buffer", weight}};
  return {};
}

bool is_elementwise(const Optimizer& optimizer) {
  return optimizer.kind != Optimizer::Kind::kAdafactor;
}

std::array<double, kUpdateSettingCount> update_settings(const Optimizer& optimizer,
                                                        double learning_rate, int64_t step) {
  std::array<double, kUpdateSettingCount> settings{};
  settings[kLearningRate] = learning_rate;
  if (optimizer.kind == Optimizer::Kind::kAdafactor) {
    settings[kRelativeStep] = std::min(learning_rate, 1 / std::sqrt(step));
    settings[kNewShare] = std::pow(step, kBetaDecay);
    return settings;
  }
  settings[kFirstCorrection] = 1 / (1 - std::pow(optimizer.beta1, step));
  settings[kSecondCorrection] = 1 / std::sqrt(1 - std::pow(optimizer.beta2, step));
  return settings;
}

Optimizer Optimizer::of_group(int group) const {
  Optimizer own = *this;
  if (group > 0) own.weight_decay = groups.at(group - 1).weight_decay;
  return own;
}

std::vector<double> settings_of_groups(const Optimizer& optimizer, double learning_rate,
                                       int64_t step) {
  std::vector<double> all;
  const auto add = [&](double rate) {
    std::ranges::copy(update_settings(optimizer, rate, step), std::back_inserter(all));
  };
  add(learning_rate);
  for (const Optimizer::Group& group : optimizer.groups) add(learning_rate * group.rate_factor);
  return all;
}

Tensor clip_factor(const Optimizer& optimizer, Tensor squared_norm) {
  const Tensor one = constant_like(squared_norm, 1);
  if (optimizer.clip == 0) return one;
  const Tensor limit = constant_like(squared_norm, optimizer.clip);
  const Tensor ratio = limit / (sqrt(squared_norm) + 1e-6);  // As torch.nn.utils.clip_grad_norm_.
  return where(less(one, ratio), one, ratio);
}

Tensors apply_update(const Optimizer& optimizer, const UpdateInputs& inputs) {
  Builder& builder = inputs.weight.builder();
  Tensors operands = {inputs.weight, inputs.gradient, inputs.settings, inputs.clip_factor};
  operands.insert(operands.end(), inputs.state.begin(), inputs.state.end());
  if (optimizer.kind == Optimizer::Kind::kAdafactor) {
    return builder.apply("adafactor_update", operands,
                         adafactor_attributes(optimizer, inputs.weight.dtype()));
  }

  const bool decoupled = optimizer.kind == Optimizer::Kind::kAdamW;
  Attributes attributes;
  attributes.set_real("weight_decay", decoupled ? 0 : optimizer.weight_decay);
  if (optimizer.kind == Optimizer::Kind::kSgd) {
    return builder.apply("sgd_update", operands,
                         attributes.set_real("momentum", optimizer.momentum));
  }
  attributes.set_real("decoupled_decay", decoupled ? optimizer.weight_decay : 0);
  attributes.set_real("beta1", optimizer.beta1).set_real("beta2", optimizer.beta2);
  return builder.apply("adam_update", operands, attributes.set_real("epsilon", optimizer.epsilon));
}

Tensor apply_average(Tensor average, Tensor total, Tensor examples, double momentum) {
  const Tensor news = total / examples * momentum;
  return average * (1 - momentum) + news;
}

double LearningRate::at(int64_t step, int64_t total_steps) const {
  if (step <= warmup_steps) return peak * step / warmup_steps;
  if (decay == Decay::kConstant) return peak;
  if (step > total_steps) return 0;
  const double done = static_cast<double>(step - 1 - warmup_steps) / (total_steps - warmup_steps);
  return peak * (decay == Decay::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
}

}  // namespace pipefit
