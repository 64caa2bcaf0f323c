#include "ir/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/file/dim_text.h"
#include "ir/op.h"
#include "ir/results.h"
#include "ir/text.h"

namespace pipefit {
namespace {

// How far from a size that fails we look for one that works.
constexpr int64_t kFarthest = 1 << 16;

struct Rule {
  Condition::Kind kind;
  Dim size;
  std::string complaint;  // Why sizes that break it cannot run.

  bool holds(const Bindings& sizes) const {
    try {
      const int64_t value = size.evaluate(sizes);
      if (kind == Condition::Kind::kNotNegative) return value >= 0;
      return (value == 0) == (kind == Condition::Kind::kZero);
    } catch (const InputError&) {
      return false;  // It divides by zero, or overflows.
    }
  }
};

// With what is subtracted moved to the other side: "source <= 64" for -source+64 >= 0.
std::string text_of(const Condition& condition) {
  std::vector<std::string> added, subtracted;
  bool only_a_number_is_added = true;
  for (auto [coefficient, factors] : terms_of(condition.size.text())) {
    if (coefficient > 0 && !factors.empty()) only_a_number_is_added = false;
    if (factors.empty() || std::abs(coefficient) != 1) {
      factors.insert(factors.begin(), std::to_string(std::abs(coefficient)));
    }
    (coefficient > 0 ? added : subtracted).push_back(fmt::format("{}", fmt::join(factors, "*")));
  }
  const auto side = [](const std::vector<std::string>& terms) {
    return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
  };
  if (only_a_number_is_added) std::swap(added, subtracted);
  const char* relation = condition.kind == Condition::Kind::kZero      ? "=="
                         : condition.kind == Condition::Kind::kNotZero ? "!="
                         : only_a_number_is_added                      ? "<="
                                                                       : ">=";
  return fmt::format("{} {} {}", side(added), relation, side(subtracted));
}

Rule rule_of(const Condition& condition) {
  return {condition.kind, condition.size,
          fmt::format("the model needs {}{}", text_of(condition),
                      condition.origin.empty() ? "" : " (" + condition.origin + ")")};
}

// All outputs of a node count, because the rest of a slice shows whether the slice fits.
void add_rules_of_shapes(const Model& model, std::vector<Rule>& rules) {
  const Graph& graph = model.graph;
  std::vector<ValueId> results = training_results(model);
  std::ranges::copy(evaluation_results(model), std::back_inserter(results));
  const std::vector<bool> needed = graph.nodes_needed_for(results);
  std::set<std::string> seen;
  const auto need = [&](const Dim& size, ValueId value, std::string_view trouble) {
    if (size.is_constant() || !seen.insert(size.text()).second) return;
    rules.push_back({Condition::Kind::kNotNegative, size,
                     fmt::format("{} {}", graph.describe(value), trouble)});
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!needed[id]) continue;
    const Node& node = graph.node(id);
    const bool has_window = node.attributes.has("stride");
    if (has_window || node.attributes.has("align_corners")) {
      const Shape& image = graph.value(node.inputs.at(0)).type.shape;
      for (size_t axis = 2; axis < image.size(); ++axis) {
        need(image[axis] - 1, node.outputs[0], "would get an empty image");
      }
    }
    for (const ValueId output : node.outputs) {
      const Shape& shape = graph.value(output).type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (has_window && axis >= 2) {
          need(shape[axis] - 1, output, "would get an image that is smaller than its window");
        }
        need(shape[axis], output,
             node.op->view ? "would reach past the end of an axis" : "would have a negative size");
      }
    }
  }
}

std::string range_text(const SizeRange& range) {
  if (range.least == range.most) return fmt::format("only {}", range.most);
  if (range.listed.empty()) return fmt::format("{} to {}", range.least, range.most);
  return fmt::format("only {}", fmt::join(range.listed, ", "));
}

bool covers(const SizeRange& range, int64_t size) {
  return range.listed.empty() ? range.least <= size && size <= range.most
                              : std::ranges::binary_search(range.listed, size);
}

}  // namespace

struct SizeRules::State {
  Job job;
  Wording wording;
  std::vector<Dimension> dimensions;  // The model's, and then the batch.
  std::vector<Rule> rules;

  const Rule* first_broken(const Bindings& sizes) const {
    const auto found =
        std::ranges::find_if(rules, [&](const Rule& rule) { return !rule.holds(sizes); });
    return found == rules.end() ? nullptr : &*found;
  }

  // "height 20 and width 30": those that the rule is about.
  std::string culprits(const Rule& rule, const Bindings& sizes) const {
    std::vector<std::string> parts;
    for (const Dimension& dimension : dimensions) {
      if (!rule.size.depends_on(dimension.name)) continue;
      const int64_t size = sizes.at(dimension.name);
      parts.push_back(dimension.name == kBatch ? counted(size, "example")
                                               : fmt::format("{} {}", dimension.name, size));
    }
    return parts.empty() ? "these sizes" : fmt::format("{}", fmt::join(parts, " and "));
  }

  // A line that names the nearest sizes which mend the rule and break none, if there are any.
  std::string nearest(const Rule& rule, const Bindings& given) const {
    std::vector<const Rule*> kept = {&rule};
    for (const Dimension& dimension : dimensions) {
      if (!rule.size.depends_on(dimension.name)) continue;
      kept.resize(1);
      for (const Rule& other : rules) {
        if (other.size.depends_on(dimension.name)) kept.push_back(&other);
      }
      Bindings sizes = given;
      int64_t& size = sizes.at(dimension.name);
      std::vector<int64_t> found;
      for (const int direction : {-1, 1}) {
        size = std::clamp(given.at(dimension.name), dimension.smallest, dimension.largest);
        for (int64_t steps = 0; steps < kFarthest; ++steps, size += direction) {
          if (std::ranges::all_of(kept, [&](const Rule* each) { return each->holds(sizes); })) {
            if (found.empty() || found.back() != size) found.push_back(size);
            break;
          }
          if (size == (direction < 0 ? dimension.smallest : dimension.largest)) break;
        }
      }
      if (found.empty()) continue;
      return fmt::format("\n       The nearest {} that works is {}.",
                         dimension.name == kBatch ? "batch size" : dimension.name,
                         fmt::join(found, " or "));
    }
    return "";
  }

  [[noreturn]] void refuse(std::string_view subject, const Rule& rule,
                           const Bindings& sizes) const {
    reject("{} has {}, but {}.{}", subject, culprits(rule, sizes), rule.complaint,
           nearest(rule, sizes));
  }

  // The setting that adds `size` to the range.
  std::string widened(const std::string& name, SizeRange range, int64_t size) const {
    const bool python = wording == Wording::kPython;
    std::string sizes;
    if (range.listed.empty()) {
      const int64_t least = std::min(range.least, size), most = std::max(range.most, size);
      sizes = python ? fmt::format("({}, {})", least, most) : fmt::format("{}..{}", least, most);
    } else {
      range.listed.insert(std::ranges::lower_bound(range.listed, size), size);
      sizes = fmt::format("{}", fmt::join(range.listed, python ? ", " : ","));
      if (python) sizes = "[" + sizes + "]";
    }
    return python ? fmt::format("\"{}\": {}", name, sizes)
                  : fmt::format("--dim {}={}", name, sizes);
  }

  void check_ranges(const Bindings& sizes, std::string_view batch) const {
    std::string trouble;
    std::vector<std::string> settings;
    for (const Dimension& dimension : std::span(dimensions).first(dimensions.size() - 1)) {
      const int64_t size = sizes.at(dimension.name);
      const SizeRange range = job.range(dimension.name);
      if (covers(range, size)) continue;
      if (size < dimension.smallest || size > dimension.largest) {
        reject(
            "{} has {} {}, but the model takes {}.\n       Bring the data to a size in that range.",
            batch, dimension.name, size, range_text({dimension.smallest, dimension.largest}));
      }
      if (trouble.empty()) {
        trouble = fmt::format("{} has {} {}, but this plan covers {}.", batch, dimension.name, size,
                              range_text(range));
      }
      settings.push_back(widened(dimension.name, range, size));
    }
    if (settings.empty()) return;
    if (const Rule* rule = first_broken(sizes)) refuse(batch, *rule, sizes);
    reject("{}\n       Bring the data to such a size, or plan again with {}.", trouble,
           wording == Wording::kPython ? fmt::format("dims={{{}}}", fmt::join(settings, ", "))
                                       : fmt::format("{}", fmt::join(settings, " ")));
  }

  // Listed sizes may go in pairs, so each answers only for the rules that no other varying size
  // has a say in.
  void check_listed(const std::string& name, const SizeRange& range) const {
    for (const Rule& rule : rules) {
      const auto has_a_say = [&](const auto& other) {
        return other.first != name && other.second.least != other.second.most &&
               rule.size.depends_on(other.first);
      };
      if (!rule.size.depends_on(name) || std::ranges::any_of(job.ranges, has_a_say)) continue;
      for (const int64_t size : range.listed) {
        const Bindings sizes = job.sizes(job.batch, {{name, size}});
        if (!rule.holds(sizes)) refuse("the job", rule, sizes);
      }
    }
  }
};

SizeRules::SizeRules(const Model& model, const Job& job, Wording wording) {
  State state{job, wording, model.dimensions};
  state.dimensions.push_back({kBatch, job.batch, job.batch + kFarthest});
  std::ranges::transform(model.conditions, std::back_inserter(state.rules), rule_of);
  add_rules_of_shapes(model, state.rules);

  const Bindings largest = job.sizes(job.batch);
  if (const Rule* rule = state.first_broken(largest)) state.refuse("the job", *rule, largest);
  for (const auto& [name, range] : job.ranges) state.check_listed(name, range);
  state_ = std::make_shared<const State>(std::move(state));
}

void SizeRules::check(const Bindings& dims, int64_t examples, std::string_view batch) const {
  const Job& job = state_->job;
  if (examples < 1) reject("{} has no examples.", batch);
  if (examples > job.batch) {
    reject("{} has {}, but this plan covers up to {}.\n       Split it, or plan again with {}{}.",
           batch, counted(examples, "example"), job.batch,
           state_->wording == Wording::kPython ? "batch=" : "--batch ", examples);
  }
  const Bindings sizes = job.sizes(examples, dims);
  state_->check_ranges(sizes, batch);
  if (const Rule* rule = state_->first_broken(sizes)) state_->refuse(batch, *rule, sizes);
}

}  // namespace pipefit
