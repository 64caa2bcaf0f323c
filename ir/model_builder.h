#pragma once

#include <map>
#include <string>

#include "ir/model.h"

namespace pipefit {

// A Builder that also records what a model declares. The code that builds a model can run twice,
// for training and then for evaluation. The second time, each declaration gives what it gave
// before.
class ModelBuilder : public Builder {
 public:
  // Weights are of type `dtype`.
  ModelBuilder(Model& model, DType dtype) : Builder(model.graph), model_(model), dtype_(dtype) {}

  void begin_evaluation() { training_ = false; }
  bool training() const { return training_; }

  Dim dimension(const Dimension& dimension);

  // `example` is the shape of one example; the batch goes in front.
  Tensor input(const std::string& name, DType dtype, Shape example, Input about);
  Tensor input(const std::string& name, DType dtype, Shape example, int64_t classes = 0) {
    return input(name, dtype, std::move(example), Input{.classes = classes});
  }

  Tensor weight(const std::string& name, Shape shape, Initializer initializer);

  // A weight that is not trained.
  Tensor buffer(const std::string& name, Shape shape, double initial);

  // An int64 buffer that counts the steps.
  void step_counter(const std::string& name);

  // Gives a weight a second name.
  Tensor tie(Tensor weight, std::string alias);

  // Declares a buffer, shaped as `sum`, that starts at `initial` and follows it. Only for training.
  void running_average(const std::string& name, Tensor sum, double initial, double momentum);

  // Adds the sum of `losses` over the sum of `counts` to the loss.
  void add_mean_loss(Tensor losses, Tensor counts, double weight = 1);

  // Names what evaluation's accuracy is taken of.
  void predict(Tensor logits, Tensor targets);

 private:
  Tensor declare(Role role, const std::string& name, TensorType type);
  Tensor add_weight(const std::string& name, TensorType type, Weight about);

  Model& model_;
  DType dtype_;
  bool training_ = true;
  std::map<std::string, ValueId> sources_;
};

}  // namespace pipefit
