#include "ir/flow/fractions.h"

#include <algorithm>
#include <unordered_map>

#include "ir/flow/rules.h"
#include "ir/op.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"

namespace pipefit::flow {
namespace {

using Fractions = std::vector<Fraction>;
using Attempt = std::optional<Fractions>;

class Expander {
 public:
  Expander(Builder& builder, BatchFlow& flow, Divisors& divisors)
      : builder_(builder), graph_(builder.graph()), flow_(flow), divisors_(divisors) {}

  Expansion run(ValueId result) {
    const std::vector<bool> needed = graph_.nodes_needed_for({result});
    for (NodeId id = 0; id < std::ssize(needed); ++id) {
      if (!needed[id]) continue;
      const Node& node = graph_.node(id);
      const Builder::Scope scope(builder_, {node.path});
      for (const ValueId output : node.outputs) {
        if (is_mixed(output)) settle(node, output);
      }
    }
    if (const Attempt fractions = fractions_of(result)) return {*fractions};
    return {.mixing = failures_.contains(result) ? failures_[result] : flow_.mixing_in(result)};
  }

 private:
  bool is_mixed(ValueId value) { return flow_.of(value).kind == Flow::Kind::kMixed; }

  Attempt fractions_of(ValueId value) {
    if (!is_mixed(value)) return Fractions{{builder_.tensor(value)}};
    const auto found = expanded_.find(value);
    return found == expanded_.end() ? Attempt() : found->second;
  }

  void settle(const Node& node, ValueId output) {
    Attempt attempt;
    if (is_float(graph_.value(output).type.dtype)) attempt = through(node, output);
    if (attempt) *attempt = merged(*attempt);
    const auto is_bad = [&](const Fraction& part) { return is_mixed(part.numerator.id()); };
    if (attempt && std::ranges::none_of(*attempt, is_bad)) {
      expanded_[output] = std::move(*attempt);
    } else {
      failures_[output] = explain(node, output);
    }
  }

  // Up to the first node that is not linear, a function of totals has done no harm.
  std::string explain(const Node& node, ValueId output) {
    if (!flow_.of(output).of_totals) return flow_.mixing_in(output);
    for (const ValueId input : node.inputs) {
      if (failures_.contains(input)) return failures_[input];
    }
    const bool by_weights = node.op->name == "div" && divisors_.depends_on_weights(node.inputs[1]);
    return blame(
        graph_, output,
        by_weights ? "divides by a sum over the batch that depends on weights" : kNotLinear);
  }

  // Whether adding the numerators gives one that is not mixed.
  bool are_alike(const Fraction& a, const Fraction& b) {
    const Flow &first = flow_.of(a.numerator.id()), &second = flow_.of(b.numerator.id());
    return a.divisor == b.divisor &&
           (first.kind == second.kind || (first.has_examples() && second.has_examples()));
  }

  Fractions merged(const Fractions& fractions) {
    Fractions result;
    for (const Fraction& part : fractions) {
      if (flow_.of(part.numerator.id()).zero) continue;
      const auto alike =
          std::ranges::find_if(result, [&](const Fraction& kept) { return are_alike(kept, part); });
      if (alike == result.end()) {
        result.push_back(part);
      } else {
        *alike = {alike->numerator * alike->weight + part.numerator * part.weight, 1, part.divisor};
      }
    }
    return result.empty() ? Fractions{fractions.front()} : result;
  }

  Tensor again(const Node& node, const Tensors& inputs, size_t output = 0) {
    return builder_.apply(node.op->name, inputs, node.attributes)[output];
  }

  static Attempt times(Attempt fractions, double factor) {
    if (!fractions) return fractions;
    for (Fraction& part : *fractions) part.weight *= factor;
    return fractions;
  }

  static Attempt plus(Attempt a, const Attempt& b) {
    if (!a || !b) return std::nullopt;
    a->insert(a->end(), b->begin(), b->end());
    return a;
  }

  // Takes `divisor` out of each fraction, if they all have it.
  static Attempt without(Attempt fractions, const Divisor& divisor) {
    if (!fractions) return fractions;
    for (Fraction& part : *fractions) {
      if (part.divisor != divisor) return std::nullopt;
      part.divisor = {};
    }
    return fractions;
  }

  // A mean times its own count is the sum again.
  Attempt cancelled(ValueId mean, ValueId count) {
    const std::optional<Denominator> by = is_mixed(mean) ? divisors_.find(count) : std::nullopt;
    if (!by || by->factor) return std::nullopt;
    return times(without(fractions_of(mean), by->divisor), by->scale);
  }

  Attempt product(const Node& node) {
    const Attempt left = fractions_of(node.inputs[0]), right = fractions_of(node.inputs[1]);
    if (!left || !right) return std::nullopt;
    Fractions result;
    for (const Fraction& a : *left) {
      for (const Fraction& b : *right) {
        if (a.divisor.count != kNone && b.divisor.count != kNone) return std::nullopt;
        result.push_back({again(node, {a.numerator, b.numerator}), a.weight * b.weight,
                          a.divisor.count != kNone ? a.divisor : b.divisor});
      }
    }
    return result;
  }

  Attempt quotient(Attempt above, ValueId below) {
    if (!above) return above;
    if (is_local(flow_.of(below))) {
      for (Fraction& part : *above) part.numerator = part.numerator / builder_.tensor(below);
      return above;
    }
    std::optional<Denominator> by = divisors_.find(below);
    if (const Attempt mean = fractions_of(below); !by && is_mixed(below) && mean) {
      // In a ratio of two means, their count cancels.
      if (mean->size() != 1 || mean->front().weight == 0) return std::nullopt;
      above = times(without(above, mean->front().divisor), 1 / mean->front().weight);
      by = divisors_.find(mean->front().numerator.id());
    }
    if (!by || !above) return std::nullopt;
    for (Fraction& part : *above) {
      if (part.divisor.count != kNone) return std::nullopt;
      part = {by->factor ? part.numerator / by->factor : part.numerator, part.weight / by->scale,
              by->divisor};
    }
    return above;
  }

  // For a node that is linear in all its inputs from `first` on, taken together.
  Attempt side_by_side(const Node& node, size_t first) {
    Tensors blank = builder_.tensors(node.inputs);
    for (size_t i = first; i < blank.size(); ++i) blank[i] = constant_like(blank[i], 0);
    Fractions kinds;
    std::vector<Tensors> inputs;
    for (size_t i = first; i < blank.size(); ++i) {
      const Attempt fractions = fractions_of(node.inputs[i]);
      if (!fractions) return std::nullopt;
      for (const Fraction& part : *fractions) {
        const auto alike = [&](const Fraction& kind) { return are_alike(kind, part); };
        const auto kind = std::ranges::find_if(kinds, alike) - kinds.begin();
        if (kind == std::ssize(kinds)) {
          kinds.push_back(part);
          inputs.push_back(blank);
        }
        inputs[kind][i] = part.numerator * part.weight;
      }
    }
    for (size_t i = 0; i < kinds.size(); ++i) {
      kinds[i] = {again(node, inputs[i]), 1, kinds[i].divisor};
    }
    return kinds;
  }

  // where(0 < count, mean, 0) and where(count == 0, 0, mean): a term with no divisor is nothing.
  Attempt guarded_mean(const Node& node) {
    const std::optional<ZeroTest> test = zero_test_in(graph_, node.inputs[0]);
    if (!test) return std::nullopt;
    const bool positive = test->positive;
    const std::optional<Denominator> tested = divisors_.find(test->value);
    Attempt mean = fractions_of(node.inputs[positive ? 1 : 2]);
    if (!tested || !mean || tested->factor || tested->scale < 0 ||
        constant_in(graph_, node.inputs[positive ? 2 : 1]) != 0.0) {
      return std::nullopt;
    }
    for (Fraction& part : *mean) {
      if (part.divisor != tested->divisor) return std::nullopt;
      if (positive) part.divisor.least = std::max(part.divisor.least, 0.0);
    }
    return mean;
  }

  // Pieces with different sizes for each example have no common axis of examples once they are
  // joined. But the sum along that axis is the sum of their sums.
  Attempt sum_of_pieces(const Node& sum) {
    const NodeId producer = graph_.value(sum.inputs[0]).producer;
    if (producer == kNone || graph_.node(producer).op->name != "concat") return std::nullopt;
    const Node& concat = graph_.node(producer);
    const int64_t axis = concat.attributes.integer("axis");
    if (axis < sum.attributes.integer("begin") || axis >= sum.attributes.integer("end")) {
      return std::nullopt;
    }
    Attempt all = Fractions();
    for (const ValueId piece : concat.inputs) all = plus(all, mapped(sum, fractions_of(piece), 0));
    return all;
  }

  Attempt mapped(const Node& linear_map, Attempt fractions, size_t output) {
    if (!fractions) return fractions;
    for (Fraction& part : *fractions) part.numerator = again(linear_map, {part.numerator}, output);
    return fractions;
  }

  Attempt through(const Node& node, ValueId output) {
    const std::string_view op = node.op->name;
    const auto input = [&](size_t i) { return fractions_of(node.inputs[i]); };
    const auto constant = [&](double value) {
      return Fractions{{constant_like(builder_.tensor(output), value)}};
    };
    if (op == "add" || op == "sub") return plus(input(0), times(input(1), op == "add" ? 1 : -1));
    if (op == "scale") {
      const double shift = node.attributes.real("shift");
      const Attempt scaled = times(input(0), node.attributes.real("factor"));
      return shift == 0 || !scaled ? scaled : plus(scaled, constant(shift));
    }
    if (op == "mul") {
      if (Attempt sum = cancelled(node.inputs[0], node.inputs[1])) return sum;
      if (Attempt sum = cancelled(node.inputs[1], node.inputs[0])) return sum;
    }
    if (op == "mul" || (op == "matmul" && node.inputs.size() == 2)) return product(node);
    if (op == "div") return quotient(input(0), node.inputs[1]);
    if (op == "power" && node.attributes.real("exponent") == -1) {
      return quotient(constant(1), node.inputs[0]);
    }
    if (op == "concat") return side_by_side(node, 0);
    if (op == "where") {
      return is_local(flow_.of(node.inputs[0])) ? side_by_side(node, 1) : guarded_mean(node);
    }
    if (op == "sum" && !input(0)) return sum_of_pieces(node);
    return is_linear_map(graph_, node) ? mapped(node, input(0), output - node.outputs[0])
                                       : Attempt();
  }

  Builder& builder_;
  const Graph& graph_;
  BatchFlow& flow_;
  Divisors& divisors_;
  // Each mixed value that the result needs is in one of these.
  std::unordered_map<ValueId, Fractions> expanded_;
  std::unordered_map<ValueId, std::string> failures_;
};

}  // namespace

Expansion expand(Builder& builder, BatchFlow& flow, Divisors& divisors, ValueId value) {
  return Expander(builder, flow, divisors).run(value);
}

}  // namespace pipefit::flow
