#include <algorithm>
#include <cmath>

#include "ir/file/dim_text.h"
#include "ir/file/reading.h"
#include "ir/text.h"

namespace pipefit::reading {
namespace {

constexpr size_t kMostAxes = 64;  // As in PyTorch.
constexpr size_t kMostLetters = 8192;
constexpr size_t kMostTerms = 2048;
constexpr Bytes kMostBytes = Bytes{1} << 48;

// Strides multiply a shape's sizes out.
void check_cost(const Shape& shape) {
  if (shape.size() > kMostAxes) reject("a tensor cannot have {} axes", shape.size());
  size_t terms = 1;
  for (const Dim& size : shape) {
    if (size.is_constant()) continue;
    const std::string text = size.text();
    terms *= terms_of(text).size();
    if (text.size() > kMostLetters || terms > kMostTerms) reject("the sizes are too intricate");
  }
}

}  // namespace

size_t word_in(const Field& field, std::span<const words::Word> all) {
  const std::string word = field.text();
  const auto found = std::ranges::find(all, word);
  if (found != all.end()) return found - all.begin();
  field.refuse(fmt::format("it cannot be {}. {}", json::excerpt(word),
                           suggestion(word.substr(0, kMostAxes), {all.begin(), all.end()})));
}

Sizes::Sizes(const std::vector<Dimension>& dimensions) : usual_{{kBatch, 1}, {kNormGroup, 1}} {
  for (const Dimension& dimension : dimensions) usual_[dimension.name] = dimension.default_size;
}

Dim Sizes::size(const Field& field) {
  if (!field.is_text()) return field.integer(-INT64_MAX);
  const std::string text = field.text();
  if (const auto found = known_.find(text); found != known_.end()) return found->second;
  return known_[text] = at(field, [&] {
           Dim size = parse_dim(text);
           for (const std::string& name : dimensions_in(size)) {
             if (!usual_.contains(name)) {
               reject("{} is not among the \"dimensions\"", json::excerpt(name));
             }
           }
           return size;
         });
}

Shape Sizes::shape(const Field& field) {
  Shape shape;
  for (const Field& item : field.items()) shape.push_back(size(item));
  return shape;
}

// A size may be negative at the usual sizes, if the model is meant for others.
void Sizes::check(const TensorType& type) const {
  check_cost(type.shape);
  double bytes = static_cast<double>(size_of(type.dtype));
  for (const Dim& size : type.shape) {
    if (size.is_constant() && size.constant() < 0) reject("{} has a negative size", type.text());
    bytes *= std::max(1.0, std::abs(static_cast<double>(size.evaluate(usual_))));
  }
  if (bytes > kMostBytes) reject("{} is too large", type.text());
}

std::vector<Dimension> read_dimensions(const Field& file) {
  constexpr size_t kMostDimensions = 256;
  std::vector<Dimension> dimensions;
  for (const Field& entry : file.items_of("dimensions")) {
    entry.allow_only({"name", "smallest", "default", "largest"});
    Dimension dimension{.name = entry["name"].text(), .smallest = entry["smallest"].integer(0)};
    dimension.largest = entry["largest"].integer(std::max<int64_t>(dimension.smallest, 1));
    dimension.default_size = entry["default"].integer(dimension.smallest, dimension.largest);
    const std::string shown = json::excerpt(dimension.name);
    if (!is_dimension_name(dimension.name) || dimension.name == kBatch ||
        dimension.name == kNormGroup) {
      entry.refuse(fmt::format("a dimension cannot be called {}", shown));
    }
    if (std::ranges::count(dimensions, dimension.name, &Dimension::name) > 0) {
      entry.refuse(fmt::format("two dimensions are called {}", shown));
    }
    if (dimensions.size() == kMostDimensions) entry.refuse("there are too many dimensions");
    dimensions.push_back(std::move(dimension));
  }
  return dimensions;
}

void read_conditions(const Field& file, Reader& reader) {
  for (const Field& entry : file.items_of("conditions")) {
    entry.allow_only({"size", "is", "origin"});
    const std::optional<Field> origin = entry.find("origin");
    reader.model.conditions.push_back(
        {static_cast<Condition::Kind>(word_in(entry["is"], words::kConditions)),
         reader.sizes.size(entry["size"]), origin ? origin->text() : ""});
  }
}

}  // namespace pipefit::reading
