#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/initializer.h"

namespace pipefit {

// A named dimension other than the batch. Unless the job says otherwise, it ranges from `smallest`
// to `default_size`.
struct Dimension {
  std::string name;
  int64_t default_size = 1;
  int64_t largest = 1;
  int64_t smallest = 1;
};

// What the sizes must satisfy for the graph to stand for the user's model.
struct Condition {
  enum class Kind { kZero, kNotZero, kNotNegative };

  Kind kind = Kind::kZero;
  Dim size;
  std::string origin;  // The place in the user's code that asked, if known.
};

// What the data must give for each example. The first axis of the value is the batch.
struct Input {
  // How data that lacks this input makes it from the tokens of the input `source`.
  enum class Fallback {
    kNothing,
    kMask,        // 1 for each token, and 0 for padding.
    kSameTokens,  // Labels of a model that shifts them itself.
    kNextTokens
  };

  ValueId value = kNone;
  int64_t classes = 0;             // For ids and labels: they lie in [0, classes),
  std::optional<int64_t> ignored;  // or else are this label, which does not count.
  int64_t padding = 0;             // Fills up the shorter sequences of a batch.
  Fallback fallback = Fallback::kNothing;
  std::string source;
};

struct Weight {
  // As in PyTorch. A constant is not part of the model's state, so it is never saved with it.
  enum class Kind { kParameter, kBuffer, kConstant };

  ValueId value = kNone;
  Initializer initializer;
  bool trainable = true;
  std::vector<std::string> aliases;  // The other names of a tied weight.
  Kind kind = Kind::kParameter;
  int64_t increment = 0;  // For an int64 counter that no node reads: what each step adds.
  int group = 0;          // The job's: see Optimizer::groups.
};

// weight * (total of sum) / max(total of count + offset, least), with both totals over the global
// batch, or nothing if that divisor is 0. Both are float scalars, and the count depends on no
// weight. Without a count, the divisor is 1.
struct LossTerm {
  ValueId sum = kNone;
  ValueId count = kNone;
  double weight = 1;
  double offset = 0;
  double least = -std::numeric_limits<double>::infinity();
};

// A weight that is not trained but follows a statistic of the batch. After each step it is
//   (1 - momentum) * itself + momentum * (total of sum) / (examples in the step).
struct RunningAverage {
  ValueId weight = kNone;
  ValueId sum = kNone;  // Over the micro-batch's examples, from an op that accumulates.
  double momentum = 0.1;
};

// The model in evaluation mode. It shares the inputs and weights with training, but no nodes.
struct Evaluation {
  std::vector<LossTerm> loss;

  // For the accuracy, if it has one: float [..., classes] and int64 [...]. A target outside the
  // classes does not count.
  ValueId logits = kNone;
  ValueId targets = kNone;

  std::vector<ValueId> outputs;  // As the model's.

  bool exists() const { return !loss.empty() || !outputs.empty(); }
};

// The forward pass and loss of one micro-batch.
struct Model {
  std::string name;
  Graph graph;
  std::vector<Dimension> dimensions;
  std::vector<Input> inputs;
  std::vector<Weight> weights;
  std::vector<LossTerm> loss;
  std::vector<RunningAverage> averages;
  Evaluation evaluation;
  std::vector<Condition> conditions;

  // Where the examples of a batch meet, other than in norm groups and the terms of the loss. If it
  // is not empty, a batch cannot be split.
  std::string mixing;

  // In place of `loss`: the results of kernels that the host computes a loss from, between the
  // forward and the backward tasks. The first axis of each is the batch.
  std::vector<ValueId> outputs;

  int64_t parameter_count() const;
  bool has_norm_groups() const;
};

}  // namespace pipefit
