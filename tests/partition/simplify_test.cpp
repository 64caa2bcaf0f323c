#include "partition/lower/simplify.h"

#include <gmock/gmock.h>

#include "ir/ops/activation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/fused.h"
#include "ir/ops/view.h"
#include "partition/lower/emitter.h"

namespace pipefit {
namespace {

using testing::ElementsAre;

class Simplify : public testing::Test {
 protected:
  Tensor input(const std::string& name) {
    return builder.source(Role::kInput, name, {DType::kFloat32, {4, 4}});
  }

  // The ops of the kernels that are left, with a chain's steps joined by '+'.
  std::vector<std::string> kernels() {
    Draft draft{.sizes = SizeSpace({}, {})};
    Emitter emitter(draft, graph);
    Body body;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (!graph.node(id).op->view) emitter.run(body, id);
    }
    draft.add_body(std::move(body));
    simplify(draft);
    std::vector<std::string> names;
    for (const Instruction& instruction : draft.program.bodies[0].instructions) {
      const auto* kernel = std::get_if<RunKernel>(&instruction.action);
      if (kernel == nullptr) continue;
      std::string steps;
      for (const FusedStep& step : fused_steps(kernel->attributes))
        steps.append("+").append(step.op->name);
      names.push_back(steps.empty() ? std::string(kernel->op->name) : steps.substr(1));
    }
    return names;
  }

  Graph graph;
  Builder builder{graph};
};

TEST_F(Simplify, JoinsAChain) {
  const Tensor x = input("x");
  x* tanh(x * x * 0.5);
  EXPECT_THAT(kernels(), ElementsAre("mul+scale+tanh+mul"));
}

TEST_F(Simplify, KeepsAResultThatIsReadLaterOrInAnotherOrder) {
  const Tensor kept = exp(input("x"));
  transpose(relu(tanh(kept))) + kept;
  EXPECT_THAT(kernels(), ElementsAre("exp", "tanh+relu", "add"));
}

TEST_F(Simplify, StartsANewChainWhenOneIsFull) {
  Tensor x = input("x");
  for (size_t i = 0; i <= kMostFusedSteps; ++i) x = exp(x);
  EXPECT_THAT(kernels(), ElementsAre("exp+exp+exp+exp+exp+exp+exp+exp", "exp"));
}

TEST_F(Simplify, DropsARepeatOnlyWhileTheFirstResultIsLive) {
  const Tensor x = input("x");
  const Tensor first = exp(x);
  const Tensor both = less(first, exp(x));
  equal(both, both);
  less(x * 2, exp(x));
  EXPECT_THAT(kernels(),
              testing::UnorderedElementsAre("exp", "less", "equal", "scale", "exp", "less"));
}

}  // namespace
}  // namespace pipefit
