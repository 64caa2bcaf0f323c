#pragma once

// The passes that make a TrainingGraph of a Model.

#include <optional>
#include <string>
#include <vector>

#include "ir/autodiff.h"
#include "ir/builder.h"
#include "ir/training_graph.h"

namespace pipefit::training {

// A part of a total, as the node that copies it.
struct Contribution {
  NodeId node;
  ValueId total;
  Phase phase;
};

// A TrainingGraph while it grows.
struct Draft {
  Draft(const Model& source, DType precision);
  Draft(const Draft&) = delete;  // The builder refers to the graph.
  Draft& operator=(const Draft&) = delete;

  const Model& model;
  DType dtype;  // Of the loss and of the norm: float64 if any term or trained weight is.
  TrainingGraph training;
  Builder builder;
  std::vector<Contribution> contributions;

  // For a model with tiled heads. If it has predicted classes, the evaluation's `logits` is in
  // their place the best of that many classes for each target.
  std::vector<Detour> detours;
  std::optional<int64_t> predicted_classes;
};

ValueId new_total(Draft& draft, std::string name, const TensorType& type);
ValueId total_of(Draft& draft, size_t weight);  // Its gradient, which the first call adds.
ValueId contribute(Draft& draft, ValueId total, Tensor part, Phase phase);

NodeId last_needed_for(const Draft& draft, const std::vector<ValueId>& results);

// Replaces each of `results` with a value that has nodes of its own.
void compute_again(Builder& builder, std::vector<ValueId>& results);

// The counts, the loss, the gradients and the running averages, with their phases.
void add_training(Draft& draft);

// The tallies. The nodes that they need get `phase`.
void add_evaluation(Draft& draft, Phase phase);

// Gives each node that has no phase yet kUnused and its anchor.
void cover_new_nodes(Draft& draft);

void assign_phases(Draft& draft, NodeId first_backward);
void accumulate_in_producers(Draft& draft);

}  // namespace pipefit::training
