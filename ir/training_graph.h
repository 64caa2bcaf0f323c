#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/model.h"

namespace pipefit {

// When a node runs for each micro-batch.
enum class Phase {
  kUnused,  // Nothing needs it.
  kCount,   // At the start of the step, to total the counts of the loss.
  kForward,
  kInputGradient,   // Earlier layers wait for it.
  kWeightGradient,  // Only the update waits for it.
  kEvaluation,      // Not in a step, but in an evaluation between steps.
};

inline bool is_backward(Phase phase) {
  return phase == Phase::kInputGradient || phase == Phase::kWeightGradient;
}

// What changes a weight at the end of a step.
struct Drive {
  enum class Kind {
    kNothing,
    kGradient,
    kAverage
  };  // Nothing if frozen, or if the loss ignores it.

  Kind kind = Kind::kNothing;
  ValueId total = kNone;  // The gradient, or the sum that a RunningAverage follows.
  double momentum = 0;    // Of an average.
};

// A model's graph with its backward pass appended. The model's own ids hold in it, unless it is
// tiled (training/tiles.h).
struct TrainingGraph {
  Graph graph;
  std::vector<Weight> weights;

  // For each node: its phase, and the node of the model that it must share a stage with. The nodes
  // that turn the loss's terms into its value and its first gradients go with the model's last.
  std::vector<Phase> phases;
  std::vector<NodeId> anchors;

  // For each node: the total that its one output is added to instead of being stored, or kNone.
  // Such a node's op accumulates, and its output is dense in the order of the total. It may be a
  // view that is a dense part of a total.
  std::vector<ValueId> adds_to;

  // The totals.
  std::vector<ValueId> counts;  // Of the terms that have one. Complete before any backward node.
  ValueId loss = kNone;
  std::vector<Drive> drives;  // For each weight.

  // The totals of an evaluation, if the model has one: the sum and the count of each term, then the
  // correct and the counted targets. Scalars of the type of `loss`, where there is one.
  std::vector<ValueId> tallies;

  // See Model::outputs: those of training, then those of evaluation. The gradient of each float
  // among the first is the input gradient_port(its place).
  std::vector<ValueId> outputs, evaluation_outputs;

  DType precision = DType::kFloat32;  // See ir/training/precision.h.
  std::string mixing;                 // See Model.
  bool uses_norm_groups = false;
  // The model's, and that no size is negative. No batch whose sizes break one is run.
  std::vector<Condition> conditions;

  // What was asked of the model, so that with_tiles() can differentiate another form of it.
  struct Results {
    std::vector<LossTerm> loss;
    std::vector<RunningAverage> averages;
    Evaluation evaluation;
  };
  Results results;

  bool is_output(ValueId id) const {
    return std::ranges::count(outputs, id) + std::ranges::count(evaluation_outputs, id) > 0;
  }
  bool trains() const { return loss != kNone; }

  // If so, the gradients are multiplied by the input kLossScalePort.
  bool scales_loss() const { return precision == DType::kFloat16; }
};

// Throws InputError if the loss breaks the rules of LossTerm, or nothing can be trained.
TrainingGraph differentiate(const Model& model, DType precision = DType::kFloat32);

// A graph that trains nothing, and whose forward pass is the model's evaluation. Throws InputError
// if the model has none.
TrainingGraph evaluation_only(const Model& model, DType precision = DType::kFloat32);

}  // namespace pipefit
