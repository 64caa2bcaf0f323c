// Op::works_along is truthful: a call that is cut in two along any other axis gives the same
// results.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/op.h"
#include "ir/ops/creation.h"
#include "ir/ops/view.h"
#include "kernels/cases/cases.h"
#include "kernels/reference/kernels.h"

namespace pipefit {
namespace {

using Rule = std::function<bool(const Op&, const Signature&, InputAxis)>;

// The axis along which each input is cut, or kNone.
using Cut = std::vector<int>;

// Cuts one node of a case.
class Cutter {
 public:
  Cutter(CaseGraph& built, CaseBuilder& builder, const Node& node, const Rule& works_along)
      : built_(built), builder_(builder), node_(node), inputs_(builder.tensors(node.inputs)) {
    Signature signature{.attributes = node.attributes};
    for (const Tensor& x : inputs_) signature.inputs.push_back(x.value().type);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      for (int axis = 0; axis < inputs_[input].rank(); ++axis) {
        if (size({input, axis}) > 1 && !works_along(*node.op, signature, {input, axis}))
          free_.push_back({input, axis});
      }
    }
  }

  const std::vector<InputAxis>& free_axes() const { return free_; }

  // The op does not say which axes of its other inputs go with this one, so all of that size are
  // tried. Nothing if its shape rule takes no such pieces, as when an attribute holds the size.
  std::optional<bool> some_cut_agrees(InputAxis at) {
    // Batch norm is cut between groups.
    const bool grouped = node_.attributes.has("group") && at.axis == 0;
    const int64_t first =
        grouped ? node_.attributes.dim("group").evaluate(built_.bindings) : size(at) / 2;
    if (first >= size(at)) return std::nullopt;
    std::optional<bool> agrees;
    for (const Cut& cut : cuts_with(at)) {
      try {
        const Tensors head = piece(cut, 0, first);
        if (agree(head, piece(cut, first, inputs_[at.input].size(at.axis) - first))) return true;
        agrees = false;
      } catch (const InputError&) {
        continue;
      }
    }
    return agrees;
  }

 private:
  int64_t size(InputAxis at) const {
    return inputs_[at.input].size(at.axis).evaluate(built_.bindings);
  }

  std::vector<Cut> cuts_with(InputAxis at) const {
    std::vector<Cut> cuts = {Cut(inputs_.size(), kNone)};
    cuts[0][at.input] = at.axis;
    for (const InputAxis other : free_) {
      if (size(other) != size(at)) continue;
      for (size_t i = 0, count = cuts.size(); i < count; ++i) {
        if (cuts[i][other.input] == kNone)
          cuts.emplace_back(Cut(cuts[i]))[other.input] = other.axis;
      }
    }
    std::ranges::reverse(cuts);  // Mostly, all inputs are cut.
    return cuts;
  }

  Tensors piece(const Cut& cut, const Dim& start, const Dim& length) {
    Tensors inputs = inputs_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (cut[i] != kNone) inputs[i] = slice(inputs[i], cut[i], start, length);
    }
    return builder_.apply(node_.op->name, inputs, node_.attributes);
  }

  bool agree(const Tensors& head, const Tensors& tail) {
    Tensors pairs;
    for (size_t i = 0; i < head.size(); ++i) {
      const Tensor whole = builder_.tensor(node_.outputs[i]);
      const auto axis =
          std::ranges::mismatch(whole.shape(), head[i].shape()).in1 - whole.shape().begin();
      if (axis == whole.rank()) return false;
      pairs.insert(pairs.end(), {whole, concat({head[i], tail[i]}, static_cast<int>(axis))});
    }
    const auto values =
        interpret(built_.graph, built_.sources, ids_of(pairs), kernels_, built_.bindings);
    for (size_t i = 0; i < values.size(); i += 2) {
      if (values[i] != values[i + 1]) return false;
    }
    return true;
  }

  CaseGraph& built_;
  CaseBuilder& builder_;
  const Node& node_;
  Tensors inputs_;
  std::vector<InputAxis> free_;
  const KernelTable kernels_ = reference_kernels();
};

struct Findings {
  std::set<std::string> cut, untruthful;  // Names of ops.
};

bool is_small(const CaseGraph& built) {
  return std::ranges::all_of(built.sources,
                             [](const auto& source) { return source.second.count() < 2000; });
}

// Random draws go by an example's number in the whole batch, which a bare cut would change.
Findings cut_the_cases(const Rule& works_along, const std::set<std::string>& only = {}) {
  constexpr int kCallsOfAKind = 2;
  Findings findings;
  std::map<std::string, int> seen;
  for (const OpCase& op_case : op_cases()) {
    if (only.empty() ? op_case.name.ends_with("large") : !only.contains(op_case.name)) continue;
    CaseGraph built;
    CaseBuilder builder(built, DType::kFloat64);
    const Tensors results = build_with_gradients(op_case, builder);
    if (!is_small(built)) continue;
    const std::vector<bool> needed = built.graph.nodes_needed_for(ids_of(results));
    for (NodeId id = 0; id < std::ssize(needed); ++id) {
      const Node& node = built.graph.node(id);
      if (!needed[id] || node.op->view || node.inputs.empty() ||
          std::ranges::count(node.inputs, builder.random_state().id()) > 0)
        continue;
      const std::string op(node.op->name);
      const size_t rank = built.graph.value(node.inputs[0]).type.shape.size();
      if (++seen[op + node.attributes.text() + std::to_string(rank)] > kCallsOfAKind) continue;
      Cutter cutter(built, builder, node, works_along);
      for (const InputAxis at : cutter.free_axes()) {
        const std::optional<bool> agrees = cutter.some_cut_agrees(at);
        if (agrees) (*agrees ? findings.cut : findings.untruthful).insert(op);
      }
    }
  }
  return findings;
}

TEST(WorksAlong, CallsCanBeCutAlongEveryOtherAxis) {
  const Findings findings = cut_the_cases(
      [](const Op& op, const Signature& s, InputAxis at) { return op.works_along(s, at); });
  EXPECT_THAT(findings.untruthful, testing::IsEmpty());
  EXPECT_THAT(findings.cut,
              testing::IsSupersetOf({"add", "where", "silu_backward", "concat", "sum", "argmax",
                                     "matmul", "softmax", "log_softmax_backward", "layer_norm",
                                     "layer_norm_backward", "rms_norm", "rms_norm_backward",
                                     "batch_norm", "gather", "scatter_add", "cumsum"}));
}

TEST(WorksAlong, ARuleThatLeavesOutAnAxisIsCaught) {
  const auto never = [](const Op&, const Signature&, InputAxis) { return false; };
  EXPECT_THAT(
      cut_the_cases(never, {"softmax", "cumsum", "matmul", "rms_norm", "sum", "gather"}).untruthful,
      testing::IsSupersetOf({"softmax", "softmax_backward", "cumsum", "matmul", "rms_norm", "sum",
                             "gather", "scatter_add"}));
}

}  // namespace
}  // namespace pipefit
