#include "runtime/data/schema.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/error.h"

namespace pipefit {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 32;

int64_t least_allowed(const SizeRange& range, int64_t size) {
  size = std::clamp(size, range.least, range.most);
  return range.listed.empty() ? size : *std::ranges::lower_bound(range.listed, size);
}

bool holds(const Condition& condition, const Bindings& dims) {
  const int64_t size = condition.size.evaluate(dims);
  if (condition.kind == Condition::Kind::kNotNegative) return size >= 0;
  return (size == 0) == (condition.kind == Condition::Kind::kZero);
}

std::vector<bool> values_read(const Model& model) {
  std::vector<bool> read(model.graph.value_count());
  for (NodeId id = 0; id < model.graph.node_count(); ++id) {
    for (const ValueId input : model.graph.node(id).inputs) {
      if (input != kNone) read[input] = true;
    }
  }
  if (model.evaluation.targets != kNone) read[model.evaluation.targets] = true;
  return read;
}

}  // namespace

std::optional<size_t> Schema::find(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  if (found == fields.end()) return std::nullopt;
  return found - fields.begin();
}

Bindings Schema::largest() const {
  Bindings dims;
  for (const auto& [name, extent] : dimensions) dims[name] = extent.range.most;
  return dims;
}

Bindings Schema::step_dims(const Bindings& needed) const {
  Bindings dims = largest();
  for (const auto& [name, size] : needed) {
    dims.at(name) = least_allowed(dimensions.at(name).range, size);
  }
  // The smallest dimension of a condition that fails grows by a notch, for as long as one can.
  const auto grow = [&](const Condition& condition) {
    if (holds(condition, dims)) return false;
    Bindings::value_type* smallest = nullptr;
    for (auto& dim : dims) {
      if (!condition.size.depends_on(dim.first)) continue;
      if (dim.second == dimensions.at(dim.first).range.most) continue;
      if (!smallest || dim.second < smallest->second) smallest = &dim;
    }
    if (!smallest) return false;
    smallest->second = least_allowed(dimensions.at(smallest->first).range, smallest->second + 1);
    return true;
  };
  while (std::ranges::any_of(conditions, grow)) {
  }
  return dims;
}

std::optional<std::string> Schema::dimension_of(const Dim& size) const {
  std::optional<std::string> found;
  for (const auto& [name, extent] : dimensions) {
    if (!size.depends_on(name)) continue;
    if (found) return std::nullopt;
    found = name;
  }
  return found;
}

std::string Schema::text() const {
  std::vector<std::string> inputs;
  inputs.reserve(fields.size());
  for (const Field& field : fields) {
    inputs.push_back(field.name + " " + TensorType{field.dtype, field.shape}.text());
  }
  return fmt::format("{}", fmt::join(inputs, ", "));
}

int64_t size_for(const Dim& axis, const std::string& name, int64_t extent) {
  if (axis == Dim::symbol(name)) return std::max<int64_t>(extent, 1);
  const auto is_short = [&](int64_t size) { return axis.evaluate({{name, size}}) < extent; };
  int64_t enough = 1;
  while (enough < kLargestSize && is_short(enough)) enough *= 2;
  for (int64_t step = enough / 4; step > 0; step /= 2) {
    if (!is_short(enough - step)) enough -= step;
  }
  return enough;
}

Schema schema_of(const Model& model, const Job& job) {
  Schema schema;
  for (const Dimension& dimension : model.dimensions) {
    schema.dimensions[dimension.name] = {job.range(dimension.name), dimension.largest};
  }
  for (const Condition& condition : model.conditions) {
    if (condition.size.depends_on(kBatch) || condition.size.depends_on(kNormGroup)) continue;
    schema.conditions.push_back(condition);
  }
  const std::vector<bool> read = values_read(model);
  for (const Input& input : model.inputs) {
    const Value& value = model.graph.value(input.value);
    const Shape& shape = value.type.shape;
    if (shape.empty() || element_count(std::span(shape).subspan(1)).depends_on(kBatch)) {
      reject("the input '{}' is {}, but data needs the batch as the first axis and no other.",
             value.name, value.type.text());
    }
    schema.fields.push_back({.name = value.name,
                             .dtype = value.type.dtype,
                             .shape = {shape.begin() + 1, shape.end()},
                             .classes = input.classes,
                             .ignored = input.ignored,
                             .padding = input.padding,
                             .needed = read[input.value]});
  }
  for (size_t index = 0; index < model.inputs.size(); ++index) {
    const Input& input = model.inputs[index];
    const std::optional<size_t> source = schema.find(input.source);
    if (!source || *source == index) continue;
    schema.fields[index].fallback = input.fallback;
    schema.fields[index].source = *source;
    if (read[input.value]) schema.fields[*source].needed = true;
  }
  return schema;
}

}  // namespace pipefit
