#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/op.h"
#include "ir/ops/elementwise.h"
#include "kernels/cases/cases.h"
#include "kernels/cases/checker.h"
#include "kernels/reference/kernels.h"

namespace pipefit {
namespace {

std::vector<HostTensor> run(const CaseGraph& built, const Tensors& results) {
  return interpret(built.graph, built.sources, ids_of(results), reference_kernels(),
                   built.bindings);
}

// Compares the gradients of `scalar` with central differences along one random direction, in which
// all leaves move at once. The step is small enough that hardly any element crosses a kink.
void expect_finite_differences(const CaseGraph& built, Tensor scalar, const Tensors& gradients) {
  constexpr double kStep = 1e-7;
  const std::vector<HostTensor> slopes = run(built, gradients);
  CaseGraph ahead = built, behind = built;
  double predicted = 0, squares = 0;
  for (size_t leaf = 0; leaf < built.leaves.size(); ++leaf) {
    const ValueId id = built.leaves[leaf];
    const HostTensor& x = built.sources.at(id);
    ASSERT_EQ(slopes[leaf].shape(), x.shape());
    const HostTensor direction = random_tensor(Initializer::uniform(1), x.shape(), -id);
    HostTensor &x_ahead = ahead.sources.at(id), &x_behind = behind.sources.at(id);
    for (int64_t i = 0, count = x.count(); i < count; ++i) {
      x_ahead.set(i, x[i] + kStep * direction[i]);
      x_behind.set(i, x[i] - kStep * direction[i]);
      const double term = slopes[leaf][i] * (x_ahead[i] - x_behind[i]) / (2 * kStep);
      predicted += term;
      squares += term * term;
    }
  }
  const double measured = (run(ahead, {scalar})[0][0] - run(behind, {scalar})[0][0]) / (2 * kStep);
  EXPECT_NEAR(measured, predicted, 1e-5 * (1 + std::sqrt(squares)));
}

// The factor is a leaf, so that second derivatives also pass through the incoming gradients.
Tensor objective(CaseBuilder& builder, const Tensors& values) {
  const Tensor projection = builder.random_projection(values);
  return projection * builder.positive({});
}

void check_derivatives(const OpCase& op_case) {
  CaseGraph built;
  CaseBuilder builder(built, DType::kFloat64);
  Tensors values = op_case.build(builder);
  for (int order = 1; order <= 2 && !built.leaves.empty(); ++order) {
    SCOPED_TRACE("derivative " + std::to_string(order));
    const Tensor scalar = objective(builder, values);
    values = builder.leaf_gradients(scalar);
    expect_finite_differences(built, scalar, values);
  }
}

void check_decompositions(const OpCase& op_case) {
  CaseGraph built;
  CaseBuilder builder(built, DType::kFloat64);
  const std::vector<bool> needed =
      built.graph.nodes_needed_for(ids_of(build_with_gradients(op_case, builder)));
  Tensors pairs;
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const Node& node = built.graph.node(id);
    if (!needed[id] || !node.op->decompose) continue;
    const Tensors plain =
        node.op->decompose({builder, builder.tensors(node.inputs), node.attributes});
    ASSERT_EQ(plain.size(), node.outputs.size());
    for (size_t i = 0; i < plain.size(); ++i) {
      pairs.insert(pairs.end(), {builder.tensor(node.outputs[i]), plain[i]});
    }
  }
  const std::vector<HostTensor> values = run(built, pairs);
  const auto close = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::abs(a - b) <= 1e-10 * (1 + std::min(std::abs(a), std::abs(b)));
  };
  for (size_t i = 0; i < pairs.size(); i += 2) {
    EXPECT_EQ(pairs[i].value().type, pairs[i + 1].value().type);
    EXPECT_TRUE(std::ranges::equal(values[i].values(), values[i + 1].values(), close))
        << built.graph.describe(pairs[i].id()) << " " << pairs[i].value().type.text();
  }
}

void for_each_case(void (*check)(const OpCase&)) {
  for (const OpCase& op_case : op_cases()) {
    SCOPED_TRACE(op_case.name);
    check(op_case);
  }
}

TEST(Cases, FirstAndSecondDerivativesPassFiniteDifferences) { for_each_case(check_derivatives); }

TEST(Cases, FusedOpsEqualTheirDecompositions) { for_each_case(check_decompositions); }

TEST(Cases, Float32ReferenceAgreesWithFloat64) {
  for_each_case([](const OpCase& op_case) {
    EXPECT_THAT(check_case(op_case, DType::kFloat32, reference_kernels()), testing::IsEmpty());
  });
}

TEST(Cases, OnlyOpsThatMakeNoFloatOfTheirInputsLackAGradient) {
  for (const OpCase& op_case : op_cases()) {
    CaseGraph built;
    CaseBuilder builder(built, DType::kFloat32);
    build_with_gradients(op_case, builder);
    for (NodeId id = 0; id < built.graph.node_count(); ++id) {
      const Node& node = built.graph.node(id);
      if (node.inputs.empty() || !is_float(built.graph.value(node.outputs[0]).type.dtype)) continue;
      EXPECT_TRUE(node.op->gradient || node.op->decompose) << node.op->name;
    }
  }
}

TEST(Cases, CoverEveryOpAndEveryGradientRule) {
  std::set<const Op*> ran;
  // Their rules leave no node to find.
  std::set<const Op*> differentiated = {&find_op("copy"), &find_op("detach")};
  for (const OpCase& op_case : op_cases()) {
    CaseGraph built;
    CaseBuilder builder(built, DType::kFloat32);
    Tensors results = op_case.build(builder);
    for (int order = 0; order <= 2; ++order) {
      if (order > 0) results = builder.leaf_gradients(objective(builder, results));
      const std::vector<bool> needed = built.graph.nodes_needed_for(ids_of(results));
      for (NodeId id = 0; id < std::ssize(needed); ++id) {
        const Node& node = built.graph.node(id);
        if (needed[id] && order < 2) ran.insert(node.op);
        if (needed[id] && node.origin != kNone) {
          differentiated.insert(built.graph.node(node.origin).op);
        }
      }
    }
  }
  for (const Op& op : all_ops()) {
    EXPECT_TRUE(ran.contains(&op)) << "no case in kernels/cases/cases.cpp runs " << op.name;
    EXPECT_TRUE(!op.gradient || differentiated.contains(&op))
        << "no case differentiates " << op.name;
  }
}

}  // namespace
}  // namespace pipefit
