#include "ir/training_graph.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "ir/autodiff.h"
#include "ir/error.h"
#include "ir/op.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

void check_terms(const Graph& graph, const std::vector<LossTerm>& terms) {
  for (const LossTerm& term : terms) {
    for (const ValueId id : {term.sum, term.count == kNone ? term.sum : term.count}) {
      const TensorType& type = graph.value(id).type;
      if (!is_float(type.dtype) || !type.shape.empty())
        reject("the sums and counts of the loss must be float scalars, not {}", type.text());
    }
  }
}

// A count may read frozen weights, such as those of the classes, since they take no gradient.
void check_counts(const Model& model) {
  const Graph& graph = model.graph;
  std::vector<bool> trained(graph.value_count());
  for (const Weight& weight : model.weights) trained[weight.value] = weight.trainable;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Value& value = graph.value(id);
    const auto is_trained = [&](ValueId input) -> bool { return trained[input]; };
    if (value.producer != kNone)
      trained[id] = std::ranges::any_of(graph.node(value.producer).inputs, is_trained);
    if (!is_float(value.type.dtype)) trained[id] = false;
  }
  for (const LossTerm& term : model.loss) {
    if (term.count != kNone && trained[term.count])
      reject("the loss is divided by {}, which depends on weights", graph.describe(term.count));
  }
}

// The type of the loss and of the norm: float64 if any term or trained weight is.
DType widest_type(const Model& model) {
  const auto is_wide = [&](ValueId id) {
    return model.graph.value(id).type.dtype == DType::kFloat64;
  };
  const bool wide = std::ranges::any_of(model.loss, is_wide, &LossTerm::sum) ||
                    std::ranges::any_of(model.evaluation.loss, is_wide, &LossTerm::sum) ||
                    std::ranges::any_of(model.weights, [&](const Weight& weight) {
                      return weight.trainable && is_wide(weight.value);
                    });
  return wide ? DType::kFloat64 : DType::kFloat32;
}

// Replaces each of `results` with a value that has nodes of its own.
void compute_again(Builder& builder, std::vector<ValueId>& results) {
  const std::vector<bool> needed = builder.graph().nodes_needed_for(results);
  std::unordered_map<ValueId, Tensor> again;
  const auto current = [&](ValueId id) {
    return again.contains(id) ? again[id] : builder.tensor(id);
  };
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id]) continue;
    const Node& node = builder.graph().node(id);
    const Builder::Scope scope(builder, {node.path, builder.place().origin});
    Tensors inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), current);
    const Tensors outputs = builder.apply(node.op->name, inputs, node.attributes);
    for (size_t i = 0; i < outputs.size(); ++i) again[node.outputs[i]] = outputs[i];
  }
  for (ValueId& result : results) result = current(result).id();
}

// How many targets have the largest logit, and how many lie within the classes.
std::pair<Tensor, Tensor> count_targets(Tensor logits, Tensor targets, DType dtype) {
  Builder& builder = logits.builder();
  const Tensor best = argmax(logits, logits.axis(-1), logits.rank());
  const Dim& count = logits.size(-1);
  const Tensor classes = count.is_constant()
                             ? fill(builder, {DType::kInt64, {}}, count.constant())
                             : reshape(slice(iota(builder, count + 1), 0, count, 1), {});
  const auto how_many = [&](Tensor truths) { return sum_all(cast(truths, dtype)); };
  const Tensor negative = less(targets, constant_like(targets, 0));
  return {how_many(equal(best, targets)),
          how_many(where(negative, constant_like(negative, 0), less(targets, classes)))};
}

class Differentiation {
 public:
  explicit Differentiation(const Model& model)
      : model_(model),
        dtype_(widest_type(model)),
        training_{model.graph, model.weights},
        builder_(training_.graph) {
    training_.drives.resize(model.weights.size());
    training_.mixing = model.mixing;
  }

  void add_training() {
    std::vector<ValueId> sums;
    sums.reserve(model_.loss.size() + model_.averages.size());
    for (const LossTerm& term : model_.loss) sums.push_back(term.sum);
    for (const RunningAverage& average : model_.averages) sums.push_back(average.sum);
    const NodeId last = last_needed_for(sums);

    const Builder::Scope scope(builder_, {"loss", last});
    const Tensors counts = add_counts();
    const NodeId first_backward = training_.graph.node_count();
    add_gradients(add_loss(counts));
    add_averages(last);
    assign_phases(first_backward);
  }

  // Its nodes get `phase`.
  void add_evaluation(Phase phase) {
    const Evaluation& evaluation = model_.evaluation;
    check_terms(model_.graph, evaluation.loss);
    std::vector<ValueId> results;
    for (const LossTerm& term : evaluation.loss)
      results.insert(results.end(), {term.sum, term.count == kNone ? term.sum : term.count});
    const bool has_accuracy = evaluation.logits != kNone && evaluation.targets != kNone;
    if (has_accuracy) results.insert(results.end(), {evaluation.logits, evaluation.targets});

    const Builder::Scope scope(builder_, {"loss", last_needed_for(results)});
    if (shares_nodes_with_training(results)) compute_again(builder_, results);
    std::vector<ValueId> parts;
    const auto tally = [&](Tensor part) {
      training_.tallies.push_back(new_total("total of the evaluation", {dtype_, {}}));
      if (part) parts.push_back(contribute(training_.tallies.back(), cast(part, dtype_), phase));
    };
    for (size_t i = 0; i < evaluation.loss.size(); ++i) {
      tally(builder_.tensor(results[2 * i]));
      tally(evaluation.loss[i].count == kNone ? Tensor() : builder_.tensor(results[2 * i + 1]));
    }
    const auto [correct, counted] = has_accuracy
                                        ? count_targets(builder_.tensor(results.end()[-2]),
                                                        builder_.tensor(results.back()), dtype_)
                                        : std::pair<Tensor, Tensor>();
    tally(correct);
    tally(counted);

    cover_new_nodes();
    const std::vector<bool> needed = training_.graph.nodes_needed_for(parts);
    for (NodeId id = 0; id < std::ssize(needed); ++id) {
      if (needed[id]) training_.phases[id] = phase;
    }
  }

  TrainingGraph finish() && {
    describe_sizes();
    accumulate_in_producers();
    return std::move(training_);
  }

 private:
  NodeId last_needed_for(const std::vector<ValueId>& results) const {
    NodeId last = kNone;
    for (const ValueId id : results) last = std::max(last, model_.graph.value(id).producer);
    if (last == kNone) reject("the loss is not computed from anything");
    return last;
  }

  bool shares_nodes_with_training(const std::vector<ValueId>& results) const {
    const std::vector<bool> needed = model_.graph.nodes_needed_for(results);
    for (size_t id = 0; id < std::min(needed.size(), training_.phases.size()); ++id) {
      if (needed[id] && training_.phases[id] != Phase::kUnused) return true;
    }
    return false;
  }

  ValueId new_total(std::string name, const TensorType& type) {
    return builder_.source(Role::kTotal, std::move(name), type).id();
  }

  ValueId contribute(ValueId total, Tensor part, Phase phase) {
    const Tensor added = copy(part);
    contributions_.push_back({added.value().producer, total, phase});
    return added.id();
  }

  // Counts are totalled before the forward pass, so they get nodes of their own. Returns the total
  // for each term, or none.
  Tensors add_counts() {
    Tensors totals;
    for (const LossTerm& term : model_.loss) {
      Tensor& total = totals.emplace_back();
      if (term.count == kNone) continue;
      total = builder_.tensor(new_total("count of the loss", {dtype_, {}}));
      training_.counts.push_back(total.id());
      std::vector<ValueId> count = {term.count};
      compute_again(builder_, count);
      contribute(total.id(), cast(builder_.tensor(count[0]), dtype_), Phase::kCount);
    }
    return totals;
  }

  // What the term's sum is multiplied by.
  Tensor share_of(const LossTerm& term, Tensor count) {
    const Tensor weight = fill(builder_, {dtype_, {}}, term.weight);
    if (!count) return weight;
    Tensor divisor = count + term.offset;
    if (std::isfinite(term.least)) {
      const Tensor least = constant_like(count, term.least);
      divisor = where(less(divisor, least), least, divisor);
    }
    const Tensor zero = constant_like(count, 0);
    return where(equal(divisor, zero), zero, weight / divisor);
  }

  std::vector<Seed> add_loss(const Tensors& counts) {
    training_.loss = new_total("loss", {dtype_, {}});
    std::vector<Seed> seeds;
    for (size_t i = 0; i < model_.loss.size(); ++i) {
      const Tensor sum = builder_.tensor(model_.loss[i].sum);
      const Tensor share = share_of(model_.loss[i], counts[i]);
      contribute(training_.loss, cast(sum, dtype_) * share, Phase::kInputGradient);
      seeds.push_back({sum, cast(share, sum.dtype())});
    }
    return seeds;
  }

  void add_gradients(const std::vector<Seed>& seeds) {
    Tensors leaves;
    std::vector<size_t> weight_of_leaf;
    for (size_t i = 0; i < model_.weights.size(); ++i) {
      if (!model_.weights[i].trainable) continue;
      leaves.push_back(builder_.tensor(model_.weights[i].value));
      weight_of_leaf.push_back(i);
    }
    backpropagate(seeds, leaves, [&](size_t leaf, Tensor part) {
      Drive& drive = training_.drives[weight_of_leaf[leaf]];
      if (drive.total == kNone) {
        drive = {Drive::Kind::kGradient,
                 new_total("gradient of " + leaves[leaf].value().name, part.value().type)};
      }
      contribute(drive.total, part, Phase::kWeightGradient);
    });
    if (std::ranges::count(training_.drives, Drive::Kind::kGradient, &Drive::kind) == 0) {
      reject("the loss depends on no weight that can be trained");
    }
  }

  // Nothing reads a node that adds to a total, so recomputation never runs it a second time.
  void add_averages(NodeId last) {
    for (const RunningAverage& average : model_.averages) {
      const auto index = std::ranges::find(model_.weights, average.weight, &Weight::value) -
                         model_.weights.begin();
      const Value& weight = model_.graph.value(average.weight);
      const Value& sum = model_.graph.value(average.sum);
      Drive& drive = training_.drives.at(index);
      if (drive.kind != Drive::Kind::kNothing)
        reject("the running average {} is also trained, or follows two sums", weight.name);
      if (!is_float(weight.type.dtype) ||
          element_count(sum.type.shape) != element_count(weight.type.shape)) {
        reject("the running average {} is {}, so it cannot follow {}", weight.name,
               weight.type.text(), sum.type.text());
      }
      const NodeId anchor = sum.producer == kNone ? last : sum.producer;
      const Builder::Scope scope(builder_, {model_.graph.node(anchor).path, anchor});
      drive = {Drive::Kind::kAverage, new_total("sum for " + weight.name, weight.type),
               average.momentum};
      contribute(drive.total, cast(builder_.tensor(average.sum), weight.type.dtype),
                 Phase::kForward);
    }
  }

  void cover_new_nodes() {
    const Graph& graph = training_.graph;
    training_.phases.resize(graph.node_count(), Phase::kUnused);
    for (NodeId id = std::ssize(training_.anchors); id < graph.node_count(); ++id) {
      training_.anchors.push_back(id < model_.graph.node_count() ? id : graph.node(id).origin);
    }
  }

  void describe_sizes() {
    const Graph& graph = training_.graph;
    training_.conditions = model_.conditions;
    for (const Dimension& dimension : model_.dimensions) {
      training_.conditions.push_back(
          {Condition::Kind::kNotNegative, Dim::symbol(dimension.name) - dimension.smallest});
    }
    std::set<std::string> seen;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (training_.phases[id] == Phase::kUnused || is_backward(training_.phases[id])) continue;
      for (const ValueId output : graph.node(id).outputs) {
        for (const Dim& size : graph.value(output).type.shape) {
          if (size.is_constant() || !seen.insert(size.text()).second) continue;
          training_.uses_norm_groups |= size.depends_on(kNormGroup);
          training_.conditions.push_back({Condition::Kind::kNotNegative, size});
        }
      }
    }
  }

  // From the last node to the first, so that a node's readers already have their phases.
  void assign_phases(NodeId first_backward) {
    const Graph& graph = training_.graph;
    const NodeId first_count = model_.graph.node_count();
    std::vector<Phase>& phases = training_.phases;
    cover_new_nodes();

    const std::vector<bool> uses_data = graph.values_depending_on(Role::kInput);
    const auto read = [&](ValueId value, Phase reader, NodeId reader_anchor) {
      const NodeId id = graph.value(value).producer;
      if (id == kNone) return;
      if (id < first_backward) {
        phases[id] = id < first_count ? Phase::kForward : Phase::kCount;
      } else if (phases[id] != Phase::kInputGradient) {
        const bool passed_on = reader_anchor != training_.anchors[id] &&
                               uses_data[graph.node(reader_anchor).outputs[0]];
        phases[id] = passed_on ? Phase::kInputGradient : reader;
      }
    };
    for (const Contribution& part : contributions_) phases[part.node] = part.phase;
    for (NodeId id = graph.node_count(); id-- > 0;) {
      if (phases[id] == Phase::kUnused) continue;
      for (const ValueId input : graph.node(id).inputs)
        read(input, phases[id], training_.anchors[id]);
    }
  }

  // Where nothing else reads a part, the node that computes it adds it to the total, and the part
  // needs no memory.
  void accumulate_in_producers() {
    const Graph& graph = training_.graph;
    std::vector<int> readers(graph.value_count());
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (training_.phases[id] == Phase::kUnused || graph.node(id).op->view) continue;
      for (const ValueId input : graph.node(id).inputs) ++readers[graph.storage_of(input)];
    }
    training_.adds_to.assign(graph.node_count(), kNone);
    for (const Contribution& contribution : contributions_) {
      const Value& part = graph.value(graph.node(contribution.node).inputs[0]);
      const Value& storage = graph.value(part.layout.storage);
      const bool direct = storage.producer != kNone && readers[part.layout.storage] == 1 &&
                          graph.node(storage.producer).op->accumulates && part.is_dense() &&
                          element_count(part.type.shape) == element_count(storage.type.shape);
      training_.adds_to[direct ? storage.producer : contribution.node] = contribution.total;
      if (direct) training_.phases[contribution.node] = Phase::kUnused;
    }
  }

  // A part of a total, as the node that copies it.
  struct Contribution {
    NodeId node;
    ValueId total;
    Phase phase;
  };

  const Model& model_;
  DType dtype_;
  TrainingGraph training_;
  Builder builder_;
  std::vector<Contribution> contributions_;
};

}  // namespace

TrainingGraph differentiate(const Model& model) {
  if (model.loss.empty()) reject("the model has no loss");
  check_terms(model.graph, model.loss);
  check_counts(model);
  Differentiation pass(model);
  pass.add_training();
  if (!model.evaluation.loss.empty()) pass.add_evaluation(Phase::kEvaluation);
  return std::move(pass).finish();
}

TrainingGraph evaluation_only(const Model& model) {
  if (model.evaluation.loss.empty())
    reject("{} has no evaluation graph, so it cannot be evaluated.", model.name);
  Differentiation pass(model);
  pass.add_evaluation(Phase::kForward);
  return std::move(pass).finish();
}

}  // namespace pipefit
