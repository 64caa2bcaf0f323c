#include "ir/training_graph.h"

#include <algorithm>

#include "ir/model_builder.h"
#include "ir/op.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "tests/kernels/graph_fixture.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

// y = b * (a * x), with x [batch, 1] and both weights [1, 1].
class Differentiate : public testing::Test {
 protected:
  Tensor layer(const std::string& name, Tensor input) {
    const auto scope = builder.layer(name);
    return linear(input, builder.weight(name, {1, 1}, {}));
  }

  // The paths of the matrix products in a phase, in order.
  static std::vector<std::string> products(const TrainingGraph& training, Phase phase) {
    std::vector<std::string> paths;
    for (NodeId id = 0; id < training.graph.node_count(); ++id) {
      const Node& node = training.graph.node(id);
      if (node.op->name == "matmul" && training.phases[id] == phase) paths.push_back(node.path);
    }
    return paths;
  }

  // The loss and the two gradients for a = 2 and b = 3, from micro-batches of one (x, mask) each.
  std::vector<double> step(const std::vector<std::pair<double, double>>& examples) const {
    const TrainingGraph training = differentiate(model);
    const auto matrix = [](double value) { return HostTensor(DType::kFloat64, {1, 1}, {value}); };
    Sources sources = {{model.weights[0].value, matrix(2)}, {model.weights[1].value, matrix(3)}};
    std::map<ValueId, double> totals;
    for (const bool counting : {true, false}) {
      for (const ValueId count : training.counts) {
        sources.insert_or_assign(count, HostTensor(DType::kFloat64, {}, {totals[count]}));
      }
      for (const auto& [input, counted] : examples) {
        sources.insert_or_assign(x.id(), matrix(input));
        sources.insert_or_assign(mask.id(), matrix(counted));
        for (NodeId id = 0; id < training.graph.node_count(); ++id) {
          const ValueId total = training.adds_to[id];
          if (total == kNone || (training.phases[id] == Phase::kCount) != counting) continue;
          totals[total] += interpret(training.graph, sources, training.graph.node(id).outputs,
                                     reference_kernels(), {{kBatch, 1}})[0][0];
        }
      }
    }
    return {totals[training.loss], totals[training.drives[0].total],
            totals[training.drives[1].total]};
  }

  Model model;
  ModelBuilder builder{model, DType::kFloat64};
  Tensor x = builder.input("x", DType::kFloat64, {1});
  Tensor mask = builder.input("mask", DType::kFloat64, {1});
  Tensor hidden = layer("a", x);
  Tensor y = layer("b", hidden);
};

TEST_F(Differentiate, SplitsWeightGradientsFromInputGradients) {
  builder.add_mean_loss(y * mask, mask);
  const TrainingGraph training = differentiate(model);
  EXPECT_THAT(products(training, Phase::kForward), ElementsAre("a", "b"));
  EXPECT_THAT(products(training, Phase::kInputGradient), ElementsAre("b"));
  EXPECT_THAT(products(training, Phase::kWeightGradient), ElementsAre("b", "a"));
  EXPECT_THAT(products(training, Phase::kUnused), ElementsAre("a"));  // The gradient of x.
}

TEST_F(Differentiate, NodesReadOnlyWhatHasBeenStoredByTheirPhase) {
  builder.add_mean_loss(tanh(y + hidden) * mask, mask);
  const TrainingGraph training = differentiate(model);
  for (NodeId id = 0; id < training.graph.node_count(); ++id) {
    if (training.phases[id] == Phase::kUnused || training.graph.node(id).op->view) continue;
    EXPECT_LT(training.anchors[id], model.graph.node_count());
    for (const ValueId input : training.graph.node(id).inputs) {
      const NodeId producer = training.graph.value(training.graph.storage_of(input)).producer;
      if (producer == kNone) continue;
      EXPECT_NE(training.phases[producer], Phase::kUnused);
      EXPECT_EQ(training.adds_to[producer], kNone);
      EXPECT_LE(training.phases[producer], training.phases[id]);
    }
  }
}

TEST_F(Differentiate, AProductAddsStraightIntoItsWeightsTotal) {
  builder.add_mean_loss(y, mask);
  const TrainingGraph training = differentiate(model);
  for (const Drive& drive : training.drives) {
    const ValueId total = drive.total;
    const auto adder = std::ranges::find(training.adds_to, total) - training.adds_to.begin();
    EXPECT_EQ(training.graph.node(adder).op->name, "matmul");
  }
}

TEST_F(Differentiate, FrozenAndUnusedWeightsGetNoGradient) {
  builder.weight("unused", {1}, {});
  builder.add_mean_loss(y, mask);
  model.weights[0].trainable = false;
  const TrainingGraph training = differentiate(model);
  const auto driven_by = [](Drive::Kind kind) { return testing::Field(&Drive::kind, kind); };
  EXPECT_THAT(training.drives,
              ElementsAre(driven_by(Drive::Kind::kNothing), driven_by(Drive::Kind::kGradient),
                          driven_by(Drive::Kind::kNothing)));
  EXPECT_THAT(products(training, Phase::kInputGradient), ElementsAre());
  EXPECT_THAT(products(training, Phase::kWeightGradient), ElementsAre("b"));
}

TEST_F(Differentiate, DividesByTheCountOfTheWholeBatch) {
  builder.add_mean_loss(y * mask, mask);
  EXPECT_THAT(step({{1, 1}, {9, 0}, {5, 3}}), are_near({24, 12, 8}));  // The mean of x is 4.
  EXPECT_THAT(step({{1, 0}}), are_near({0, 0, 0}));
}

TEST_F(Differentiate, SumsWeightedTermsAndTheUsesOfATiedWeight) {
  const Tensor tied = builder.tie(builder.tensor(model.weights[0].value), "again");
  builder.add_mean_loss(y, mask);
  builder.add_mean_loss(linear(hidden, tied), mask * 2, 10);  // 5 * a * a * x.
  EXPECT_THAT(step({{1, 1}}), are_near({6 + 20, 3 + 20, 2}));
}

TEST_F(Differentiate, RefusesACountThatDependsOnWeights) {
  builder.add_mean_loss(y, hidden);
  EXPECT_THAT([&] { differentiate(model); }, throws_with("which depends on weights"));
}

TEST_F(Differentiate, RefusesAModelWithNothingToTrain) {
  EXPECT_THAT([&] { differentiate(model); }, throws_with("no loss"));
  builder.add_mean_loss(x, mask);
  EXPECT_THAT([&] { differentiate(model); }, throws_with("no weight that can be trained"));
}

}  // namespace
}  // namespace pipefit
