#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/file/base64.h"
#include "ir/file/reading.h"

namespace pipefit::reading {
namespace {

using Names = std::unordered_set<std::string>;

std::string new_name(const Field& field, Names& taken) {
  std::string name = field.text();
  if (name.empty() || name == kRandomStateInput) {
    field.refuse(fmt::format("{} cannot be a name", json::excerpt(name)));
  }
  if (!taken.insert(name).second) {
    field.refuse(fmt::format("the name {} is given twice", json::excerpt(name)));
  }
  return name;
}

ValueId add_source(const Field& entry, Role role, Names& taken, Reader& reader) {
  const std::string name = new_name(entry["name"], taken);
  const TensorType type{static_cast<DType>(word_in(entry["dtype"], words::kDTypes)),
                        reader.sizes.shape(entry["shape"])};
  const ValueId id = at(entry["shape"], [&] {
    reader.sizes.check(type);
    return reader.model.graph.add_source(role, name, type);
  });
  reader.sources[std::string(role == Role::kInput ? words::kInput : words::kWeight) + name] = id;
  return id;
}

int64_t integer_or_zero(const Field& entry, std::string_view key, int64_t least = INT64_MIN) {
  const std::optional<Field> field = entry.find(key);
  return field ? field->integer(least) : 0;
}

void check_input_shape(const Field& field, const Shape& shape, const Bindings& usual) {
  const auto is_bad = [&](const Dim& size) {
    return size.depends_on(kBatch) || size.depends_on(kNormGroup) || size.evaluate(usual) < 0;
  };
  if (shape.empty() || shape[0] != Dim::symbol(kBatch) ||
      std::any_of(shape.begin() + 1, shape.end(), is_bad)) {
    field.refuse("an input's shape must be \"batch\" and then the sizes of one example");
  }
}

// A fallback is made of the tokens of an input that the data gives.
void check_fallback(const Field& entry, const Input& input, const Reader& reader) {
  const auto found = reader.sources.find(std::string(words::kInput) + input.source);
  if (found == reader.sources.end() || found->second == input.value) {
    entry["source"].refuse(fmt::format("{} is not another input", json::excerpt(input.source)));
  }
}

Initializer read_start(const Field& entry, const TensorType& type) {
  using Kind = Initializer::Kind;
  Initializer start{static_cast<Kind>(word_in(entry["start"], words::kStarts))};
  if (start.kind == Kind::kStored) return start;
  if (start.kind != Kind::kGiven) {
    start.scale = entry["scale"].real();
    if (start.kind != Kind::kConstant && !(is_float(type.dtype) && std::isfinite(start.scale))) {
      entry["start"].refuse("a random start needs a float weight and a finite scale");
    }
    return start;
  }
  const Field data = entry["data"];
  std::optional<std::vector<std::byte>> bytes = from_base64(data.text());
  if (!bytes) data.refuse("it is not base64");
  if (std::ssize(*bytes) != type.bytes({})) {
    data.refuse(fmt::format("it holds {} bytes, but {} needs {}", bytes->size(), type.text(),
                            type.bytes({})));
  }
  const auto is_no_bool = [](std::byte byte) { return byte > std::byte{1}; };
  if (type.dtype == DType::kBool && std::ranges::any_of(*bytes, is_no_bool)) {
    data.refuse("each bool must be 0 or 1");
  }
  start.given = std::make_shared<const std::vector<std::byte>>(std::move(*bytes));
  return start;
}

}  // namespace

void read_inputs(const Field& file, Reader& reader) {
  Model& model = reader.model;
  const std::vector<Field> entries = file["inputs"].items();
  Names taken;
  for (const Field& entry : entries) {
    entry.allow_only(
        {"name", "dtype", "shape", "classes", "ignored", "padding", "fallback", "source"});
    Input input{.value = add_source(entry, Role::kInput, taken, reader),
                .classes = integer_or_zero(entry, "classes", 0),
                .padding = integer_or_zero(entry, "padding")};
    check_input_shape(entry["shape"], model.graph.value(input.value).type.shape,
                      reader.sizes.usual());
    if (const auto ignored = entry.find("ignored")) input.ignored = ignored->integer();
    if (const auto fallback = entry.find("fallback")) {
      input.fallback = static_cast<Input::Fallback>(word_in(*fallback, words::kFallbacks));
    }
    if (input.fallback != Input::Fallback::kNothing) input.source = entry["source"].text();
    model.inputs.push_back(std::move(input));
  }
  if (entries.empty()) file["inputs"].refuse("a model needs an input");
  for (size_t i = 0; i < entries.size(); ++i) {
    const Input& input = model.inputs[i];
    if (input.fallback != Input::Fallback::kNothing) check_fallback(entries[i], input, reader);
  }
}

void read_weights(const Field& file, Reader& reader) {
  Names taken;
  for (const Field& entry : file["weights"].items()) {
    entry.allow_only({"name", "dtype", "shape", "kind", "trainable", "aliases", "increment",
                      "start", "scale", "data"});
    Weight weight{.value = add_source(entry, Role::kWeight, taken, reader),
                  .trainable = entry["trainable"].flag(),
                  .kind = static_cast<Weight::Kind>(word_in(entry["kind"], words::kWeightKinds)),
                  .increment = integer_or_zero(entry, "increment")};
    const TensorType& type = reader.model.graph.value(weight.value).type;
    if (!std::ranges::all_of(type.shape, &Dim::is_constant)) {
      entry["shape"].refuse("a weight's sizes must be fixed");
    }
    if (weight.trainable && !(is_float(type.dtype) && weight.kind == Weight::Kind::kParameter)) {
      entry["trainable"].refuse("only a float parameter can be trained");
    }
    if (weight.increment != 0 && type.dtype != DType::kInt64) {
      entry["increment"].refuse("only an int64 weight can count steps");
    }
    weight.initializer = read_start(entry, type);
    for (const Field& alias : entry.items_of("aliases")) {
      weight.aliases.push_back(new_name(alias, taken));
    }
    reader.model.weights.push_back(std::move(weight));
  }
}

}  // namespace pipefit::reading
