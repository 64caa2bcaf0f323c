// The built-ins' evaluation graphs, run by the interpreter.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ir/op.h"
#include "kernels/interpreter.h"
#include "kernels/reference/kernels.h"
#include "models/builtin.h"

namespace pipefit {
namespace {

using namespace testing;

constexpr const char* kGpt = "gpt:layers=1,width=6,heads=2,vocab=7,context=4";
constexpr const char* kSeq2seq = "seq2seq:layers=1,width=6,heads=2,ffn=5,vocab=7";

// A float64 model with its initial weights.
struct Loaded {
  Loaded(const std::string& text, Bindings sizes)
      : model(make_builtin(text, DType::kFloat64)), bindings(std::move(sizes)) {
    for (ValueId id = 0; id < model.graph.value_count(); ++id) {
      if (model.graph.value(id).producer != kNone) continue;
      const TensorType& type = model.graph.value(id).type;
      sources.emplace(id, HostTensor(type.dtype, evaluate(type.shape, bindings)));
    }
    for (const Weight& weight : model.weights) {
      HostTensor& x = sources.at(weight.value);
      if (!is_float(x.dtype())) continue;
      initial_values(weight.initializer, 0, model.graph.value(weight.value).name, x.dtype(), 0,
                     x.bytes());
    }
  }

  void give(size_t input, const std::vector<double>& values) {
    HostTensor& x = sources.at(model.inputs.at(input).value);
    x = HostTensor(x.dtype(), x.shape(), values);
  }

  HostTensor run(ValueId id) const {
    return interpret(model.graph, sources, {id}, reference_kernels(), bindings)[0];
  }
  double loss(const std::vector<LossTerm>& terms) const {
    return run(terms.at(0).sum)[0] / run(terms.at(0).count)[0];
  }
  double training_loss() const { return loss(model.loss); }
  double evaluation_loss() const { return loss(model.evaluation.loss); }

  Model model;
  Bindings bindings;
  Sources sources;
};

TEST(Evaluation, SharesNoNodeWithTrainingAndComesAfterIt) {
  for (const std::string& text : {kGpt + std::string(",tied=1"), std::string(kSeq2seq),
                                  std::string("lenet"), std::string("resnet")}) {
    const Model model = make_builtin(text);
    const Evaluation& evaluation = model.evaluation;
    const NodeId last_of_training = std::max(model.graph.value(model.loss.at(0).sum).producer,
                                             model.graph.value(model.loss.at(0).count).producer);
    const std::vector<bool> needed = model.graph.nodes_needed_for(
        {evaluation.loss.at(0).sum, evaluation.loss.at(0).count, evaluation.logits});
    EXPECT_GT(std::ranges::find(needed, true) - needed.begin(), last_of_training) << text;
    EXPECT_EQ(evaluation.targets, model.inputs.back().value) << text;
  }
}

TEST(Evaluation, IsTrainingWithoutDropout) {
  const Bindings sizes = {{kBatch, 1}, {"sequence", 3}, {"source", 3}, {"target", 3}};
  for (const std::string text : {kGpt, kSeq2seq}) {
    Loaded plain(text + ",dropout=0", sizes), dropping(text + ",dropout=0.5", sizes);
    for (Loaded* loaded : {&plain, &dropping}) {
      for (size_t i = 0; i < loaded->model.inputs.size(); ++i) loaded->give(i, {1, 0, 1});
    }
    EXPECT_EQ(dropping.evaluation_loss(), plain.training_loss()) << text;
    EXPECT_NE(dropping.training_loss(), plain.training_loss()) << text;
  }
}

TEST(Evaluation, NormalisesByTheRunningStatistics) {
  constexpr int64_t kExamples = 3;
  Loaded net("resnet:width=1,size=2,channels=1", {{kBatch, kExamples}, {kNormGroup, kExamples}});
  net.give(0, {1, 4, -2, 0, 3, 3, -5, 2, 0, -1, 7, 2});
  net.give(1, {3, 0, 8});
  const double training = net.training_loss();
  EXPECT_GT(std::abs(net.evaluation_loss() - training), 1e-3);

  // With this batch's means and biased variances as its statistics, it is training again.
  size_t next = 0;
  for (NodeId id = 0; id < net.model.graph.node_count(); ++id) {
    const Node& node = net.model.graph.node(id);
    if (node.op->name != "batch_norm") continue;
    for (const ValueId statistic : {node.outputs[1], node.outputs[2]}) {
      HostTensor& running = net.sources.at(net.model.averages.at(next++).weight);
      running = HostTensor(running.dtype(), running.shape(), net.run(statistic).values());
    }
  }
  EXPECT_NEAR(net.evaluation_loss(), training, 1e-9);
}

TEST(Seq2seq, IgnoresPadding) {
  Loaded exact(kSeq2seq, {{kBatch, 1}, {"source", 2}, {"target", 1}});
  exact.give(0, {3, 5});
  exact.give(1, {1, 1});
  exact.give(2, {4});
  Loaded padded(kSeq2seq, {{kBatch, 1}, {"source", 4}, {"target", 3}});
  padded.give(0, {3, 5, 6, 0});
  padded.give(1, {1, 1, 0, 0});
  padded.give(2, {4, -100, -100});
  EXPECT_NEAR(padded.evaluation_loss(), exact.evaluation_loss(), 1e-13);
  padded.give(1, {1, 1, 1, 0});
  EXPECT_GT(std::abs(padded.evaluation_loss() - exact.evaluation_loss()), 1e-9);
}

}  // namespace
}  // namespace pipefit
