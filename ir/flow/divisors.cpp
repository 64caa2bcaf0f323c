#include "ir/flow/divisors.h"

#include <algorithm>
#include <cmath>

#include "ir/element.h"
#include "ir/file/dim_text.h"
#include "ir/flow/rules.h"
#include "ir/op.h"
#include "ir/ops/creation.h"

namespace pipefit::flow {
namespace {

// No loss computes its count in more steps from a sum.
constexpr int kMostDepth = 32;

// Whether a node gives some of its input's numbers as they are.
bool keeps_numbers(const Graph& graph, const Node& node) {
  return node.op->name != "sum" && node.op->name != "scale" && is_linear_map(graph, node);
}

// Whether the value counts truths, and so is 0 or at least 1.
bool counts_truths(const Graph& graph, ValueId value) {
  while (graph.value(value).type.dtype != DType::kBool) {
    if (graph.value(value).producer == kNone) return false;
    const Node& node = graph.node(graph.value(value).producer);
    if (node.op->name != "sum" && node.op->name != "cast" && !keeps_numbers(graph, node))
      return false;
    value = node.inputs[0];
  }
  return true;
}

// Whether two values come from the same ones by the same few steps, as when a model writes
// mask.sum() twice.
bool are_twins(const Graph& graph, ValueId a, ValueId b, int steps = 6) {
  if (a == b) return true;
  const NodeId of_a = graph.value(a).producer, of_b = graph.value(b).producer;
  if (steps == 0 || of_a == kNone || of_b == kNone) return false;
  const Node &first = graph.node(of_a), &second = graph.node(of_b);
  const auto twins = [&](ValueId x, ValueId y) { return are_twins(graph, x, y, steps - 1); };
  return first.op == second.op && first.attributes.all() == second.attributes.all() &&
         a - first.outputs[0] == b - second.outputs[0] && first.inputs.size() <= 3 &&
         std::ranges::equal(first.inputs, second.inputs, twins);
}

std::optional<Denominator> scaled(std::optional<Denominator> x, double factor) {
  if (!x || factor == 0 || !std::isfinite(factor)) return std::nullopt;
  x->scale *= factor;
  return x;
}

std::optional<Denominator> shifted(std::optional<Denominator> x, double shift) {
  if (!x || shift == 0) return x;
  if (x->factor || !std::isfinite(shift)) return std::nullopt;
  x->divisor.offset += shift / x->scale;
  x->divisor.least += shift / x->scale;
  return x;
}

std::optional<Denominator> at_least(std::optional<Denominator> x, double least) {
  if (!x || x->factor || x->scale < 0 || !(least < std::numeric_limits<double>::infinity())) {
    return std::nullopt;
  }
  x->divisor.least = std::max(x->divisor.least, least / x->scale);
  return x;
}

}  // namespace

std::optional<double> constant_in(const Graph& graph, ValueId value) {
  double factor = 1, shift = 0;
  for (int depth = 0; depth < kMostDepth && graph.value(value).producer != kNone; ++depth) {
    const Node& node = graph.node(graph.value(value).producer);
    const Attributes& attributes = node.attributes;
    if (node.op->name == "fill") {
      const double number = with_element_type(attributes.dtype("dtype"), [&](auto element) {
        return static_cast<double>(convert<decltype(element)>(attributes.real("value")));
      });
      return number * factor + shift;
    }
    if (node.op->name == "scale") {
      shift += factor * attributes.real("shift");
      factor *= attributes.real("factor");
    } else if (!keeps_numbers(graph, node)) {
      break;
    }
    value = node.inputs[0];
  }
  return std::nullopt;
}

std::optional<ZeroTest> zero_test_in(const Graph& graph, ValueId condition) {
  const NodeId producer = graph.value(condition).producer;
  if (producer == kNone) return std::nullopt;
  const Node& test = graph.node(producer);
  const bool positive = test.op->name == "less";
  if (!positive && test.op->name != "equal") return std::nullopt;
  const size_t zero = positive || constant_in(graph, test.inputs[0]) ? 0 : 1;
  if (constant_in(graph, test.inputs[zero]) != 0.0) return std::nullopt;
  return ZeroTest{test.inputs[1 - zero], positive};
}

bool is_local(const Flow& flow) { return flow.kind == Flow::Kind::kShared || flow.has_examples(); }

bool Divisors::depends_on_weights(ValueId value) {
  const Graph& graph = builder_.graph();
  for (auto id = static_cast<ValueId>(depends_on_weights_.size()); id <= value; ++id) {
    const Value& current = graph.value(id);
    const auto depends = [&](ValueId input) -> bool { return depends_on_weights_[input]; };
    depends_on_weights_.push_back(
        current.producer == kNone
            ? current.role == Role::kWeight && !frozen_.contains(id)
            : std::ranges::any_of(graph.node(current.producer).inputs, depends));
  }
  return depends_on_weights_[value];
}

Divisor Divisors::of_size(const Dim& size) {
  const auto [found, is_new] = sizes_.try_emplace(size.text());
  if (is_new) found->second = size_scalar(builder_, DType::kInt64, size).id();
  return {found->second};
}

std::optional<Denominator> Divisors::from_size(const Dim& size) {
  const DimTerm last = terms_of(size.text()).back();
  const int64_t constant = last.factors.empty() ? last.coefficient : 0;
  if (!batch_axis({size - constant})) return std::nullopt;
  return shifted(Denominator{of_size(size - constant)}, static_cast<double>(constant));
}

std::optional<Denominator> Divisors::from_two_inputs(const Node& node, int depth) {
  const std::string_view op = node.op->name;
  const size_t side = is_local(flow_.of(node.inputs[0])) ? 1 : 0;
  const Tensor other = builder_.tensor(node.inputs[1 - side]);
  if (!is_local(flow_.of(other.id())) || (op == "div" && side == 1)) return std::nullopt;
  std::optional<Denominator> x = find(node.inputs[side], depth);
  if (const std::optional<double> number = constant_in(builder_.graph(), other.id())) {
    if (op == "add") return shifted(x, *number);
    if (op == "sub") return side == 0 ? shifted(x, -*number) : shifted(scaled(x, -1), *number);
    if (op == "maximum") return at_least(x, *number);
    return scaled(x, op == "mul" ? *number : 1 / *number);
  }
  if (!x || (op != "mul" && op != "div")) return std::nullopt;
  x->factor = builder_.apply_one(op, {x->factor ? x->factor : constant_like(other, 1), other});
  return x;
}

// where(count == 0, 1, count) and where(0 < count, count, 1) are max(count, 1), but only for a
// count that can be neither negative nor a fraction.
std::optional<Denominator> Divisors::from_guard(const Node& where, int depth) {
  const Graph& graph = builder_.graph();
  const std::optional<ZeroTest> test = zero_test_in(graph, where.inputs[0]);
  if (!test) return std::nullopt;
  const ValueId count = where.inputs[test->positive ? 1 : 2];
  const double least = constant_in(graph, where.inputs[test->positive ? 2 : 1]).value_or(0);
  if (!(least > 0 && least <= 1) || !counts_truths(graph, count) ||
      !counts_truths(graph, test->value)) {
    return std::nullopt;
  }
  const std::optional<Denominator> x = find(count, depth), tested = find(test->value, depth);
  const bool same = x && tested && are_twins(graph, x->divisor.count, tested->divisor.count);
  return same ? at_least(x, least) : std::nullopt;
}

std::optional<Denominator> Divisors::from_inputs(const Node& node, int depth) {
  const std::string_view op = node.op->name;
  const Attributes& attributes = node.attributes;
  if (op == "size") return from_size(attributes.dim("size"));
  if (op == "where") return from_guard(node, depth);
  if (op == "add" || op == "sub" || op == "mul" || op == "div" || op == "maximum") {
    return from_two_inputs(node, depth);
  }
  if (op == "scale") {
    return shifted(scaled(find(node.inputs[0], depth), attributes.real("factor")),
                   attributes.real("shift"));
  }
  if (op == "clamp" && attributes.real("high") == std::numeric_limits<double>::infinity()) {
    return at_least(find(node.inputs[0], depth), attributes.real("low"));
  }
  if (node.outputs.size() != 1 || !keeps_numbers(builder_.graph(), node)) return std::nullopt;
  std::optional<Denominator> x = find(node.inputs[0], depth);
  if (x && x->factor) x->factor = builder_.apply_one(op, {x->factor}, attributes);
  return x;
}

std::optional<Denominator> Divisors::find(ValueId value, int depth) {
  const Value& found = builder_.graph().value(value);
  if (is_local(flow_.of(value)) || found.producer == kNone || depth > kMostDepth) {
    return std::nullopt;
  }
  std::optional<Denominator> derived =
      from_inputs(builder_.graph().node(found.producer), depth + 1);
  if (derived && !derived->factor) return derived;
  const bool is_count = flow_.of(value).kind == Flow::Kind::kTotal &&
                        element_count(found.type.shape) == 1 && !depends_on_weights(value);
  return is_count ? std::optional(Denominator{{value}}) : derived;
}

}  // namespace pipefit::flow
