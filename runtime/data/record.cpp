#include "runtime/data/record.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "runtime/data/elements.h"

namespace pipefit {
namespace {

using Fallback = Input::Fallback;

// Lets a scalar stand for [1], a flat list for any fixed shape, and [[...]] for [...].
void fit_rank(Item& item, const Field& field) {
  const int64_t count = element_count(item.shape);
  if (count == 0) reject("'{}' is empty. Remove such examples.", field.name);
  if (item.shape.size() == field.shape.size()) return;
  const auto is_long = [](const Dim& axis) { return axis != 1; };
  if (item.shape.size() <= 1 && element_count(field.shape) == count) {
    item.shape = evaluate(field.shape, {});
  } else if (item.shape.size() == field.shape.size() + 1 && item.shape[0] == 1) {
    item.shape.erase(item.shape.begin());
  } else if (std::ssize(item.shape) == std::ranges::count_if(field.shape, is_long)) {
    for (int axis = 0; axis < std::ssize(field.shape); ++axis) {
      if (!is_long(field.shape[axis])) item.shape.insert(item.shape.begin() + axis, 1);
    }
  } else {
    reject("'{}' has the shape {}, but for each example the model takes {}.", field.name,
           item.shape, field.shape.empty() ? "one number" : text_of(field.shape));
  }
}

// Whether a fixed size is just the longest, rather than the only one that makes sense.
bool is_sequence(const Field& field, const Schema& schema) {
  const auto follows_it = [&](const Field& other) {
    return other.fallback != Fallback::kNothing && &schema.fields[other.source] == &field;
  };
  return field.shape.size() == 1 &&
         (field.fallback != Fallback::kNothing || field.ignored || field.name.ends_with("_ids") ||
          std::ranges::any_of(schema.fields, follows_it));
}

[[noreturn]] void reject_lengths(const Field& one, int64_t length, const Field& other,
                                 int64_t other_length) {
  reject("'{}' has length {} and '{}' has length {}, but they must agree.", one.name, length,
         other.name, other_length);
}

// The record's own mask over the tokens of `source`, if it has one.
const Item* mask_of(size_t source, const Record& record, const Schema& schema) {
  for (size_t index = 0; index < record.size(); ++index) {
    const Field& field = schema.fields[index];
    if (field.fallback == Fallback::kMask && field.source == source && record[index] &&
        record[index]->shape == record[source]->shape) {
      return &*record[index];
    }
  }
  return nullptr;
}

void add_labels(size_t index, Record& record, const Schema& schema) {
  const Field& field = schema.fields[index];
  const Item& tokens = *record[field.source];
  const Item* mask = mask_of(field.source, record, schema);
  const bool next = field.fallback == Fallback::kNextTokens;
  Item labels{tokens.shape};
  for (size_t at = next ? 1 : 0; at < tokens.integers.size(); ++at) {
    if (mask && (mask->reals.empty() ? mask->integers[at] == 0 : mask->reals[at] == 0)) {
      labels.integers.push_back(field.ignored.value_or(field.padding));
    } else {
      labels.append(field, tokens.integers[at]);
    }
  }
  if (next) {
    // The last token is only a label.
    const int64_t given = labels.shape[0]--;
    for (size_t other = 0; other < record.size(); ++other) {
      if (!record[other] || schema.fields[other].shape != field.shape) continue;
      if (const int64_t length = record[other]->shape[0]--; length != given) {
        reject_lengths(schema.fields[other], length, schema.fields[field.source], given);
      }
    }
  }
  record[index] = std::move(labels);
}

void add_mask(size_t index, Record& record, const Schema& schema) {
  const Field& field = schema.fields[index];
  Item mask{record[field.source]->shape};
  mask.shape.resize(field.shape.size(), 1);
  for (int64_t at = element_count(mask.shape); at > 0; --at) mask.append(field, int64_t{1});
  record[index] = std::move(mask);
}

void add_fallbacks(Record& record, const Schema& schema) {
  // Labels come first, because they may shorten the tokens.
  for (const bool masks : {false, true}) {
    for (size_t index = 0; index < record.size(); ++index) {
      const Field& field = schema.fields[index];
      if (record[index] || field.fallback == Fallback::kNothing || !record[field.source]) continue;
      const Field& source = schema.fields[field.source];
      if (masks && field.fallback == Fallback::kMask) {
        add_mask(index, record, schema);
      } else if (field.fallback != Fallback::kMask && field.shape.size() == 1 &&
                 field.shape == source.shape && !is_float(field.dtype) && !is_float(source.dtype)) {
        add_labels(index, record, schema);
      }
    }
  }
}

void require_items(const Record& record, const Schema& schema) {
  std::vector<std::string> missing;
  for (size_t index = 0; index < record.size(); ++index) {
    const Field& field = schema.fields[index];
    const bool would_follow = field.fallback != Fallback::kNothing && !record[field.source];
    if (!record[index] && field.needed && !would_follow) missing.push_back(field.name);
  }
  if (missing.empty()) return;
  const auto takes_ids = [](const Field& field) { return field.name.ends_with("_ids"); };
  reject(
      "it has no '{}'. The model's inputs are ({}){}.", fmt::join(missing, "' and no '"),
      schema.text(),
      std::ranges::any_of(schema.fields, takes_ids) ? "; text must be turned into ids first" : "");
}

void check_fixed_axis(const Field& field, const Item& item, size_t axis, const Schema& schema) {
  const int64_t size = field.shape[axis].evaluate(schema.largest());
  const bool pads = !field.shape[axis].is_constant() || is_sequence(field, schema);
  if (item.shape[axis] == size || (item.shape[axis] < size && pads)) return;
  reject("'{}' has the shape {}, but the model takes {}{}.", field.name, item.shape,
         pads ? "at most " : "", evaluate(field.shape, schema.largest()));
}

// The size of the dimension `name` that this axis of the item needs.
int64_t size_needed(const Field& field, const Item& item, size_t axis, const std::string& name,
                    const Schema& schema) {
  const auto& [range, limit] = schema.dimensions.at(name);
  const int64_t size = size_for(field.shape[axis], name, item.shape[axis]);
  // Padding would change what an image shows.
  const bool is_image = is_float(field.dtype) && field.shape.size() >= 3;
  if (size <= range.most && (size >= range.least || !is_image)) return size;
  const std::string advice =
      size > limit ? fmt::format("Shorten it: the model takes at most {}", limit)
      : is_image   ? fmt::format("Give --dim {}={}", name, size)
                   : fmt::format("Shorten it, or give --dim {}={}..{}", name, range.least, size);
  const std::string message =
      fmt::format("'{}' needs {}={}, but this job covers {} {}. {}.", field.name, name, size,
                  size > range.most ? "up to" : "no less than",
                  size > range.most ? range.most : range.least, advice);
  if (size > range.most) throw TooLong(message, size);
  throw InputError(message);
}

Bindings sizes_needed(const Record& record, const Schema& schema) {
  struct Use {
    size_t field, axis;
    std::string dimension;
  };
  std::vector<Use> uses;
  std::map<std::string, Use> longest;
  Bindings needed;
  for (size_t index = 0; index < record.size(); ++index) {
    const Field& field = schema.fields[index];
    for (size_t axis = 0; record[index] && axis < field.shape.size(); ++axis) {
      const std::optional<std::string> name = schema.dimension_of(field.shape[axis]);
      if (!name) {
        check_fixed_axis(field, *record[index], axis, schema);
        continue;
      }
      uses.push_back({index, axis, *name});
      const int64_t size = size_needed(field, *record[index], axis, *name, schema);
      if (needed.contains(*name) && size <= needed[*name]) continue;
      needed[*name] = size;
      longest[*name] = uses.back();
    }
  }
  const auto length = [&](const Use& use) { return record[use.field]->shape[use.axis]; };
  for (const Use& use : uses) {
    const Field& field = schema.fields[use.field];
    const Use& other = longest.at(use.dimension);
    if (length(use) > 0 && field.shape[use.axis].evaluate(needed) > length(use)) {
      reject_lengths(field, length(use), schema.fields[other.field], length(other));
    }
  }
  return needed;
}

}  // namespace

void Item::append(const Field& field, int64_t value) {
  if (is_float(field.dtype)) return reals.push_back(static_cast<double>(value));
  if (field.dtype == DType::kBool && value != 0 && value != 1) {
    reject("'{}' has {}, but the model takes true or false, or 1 or 0.", field.name, value);
  }
  if (!field.admits(value)) {
    reject("'{}' has {}, but the model takes 0 to {}{}.", field.name, value, field.classes - 1,
           field.ignored ? fmt::format(", or {} for what does not count", *field.ignored) : "");
  }
  integers.push_back(value);
}

void Item::append(const Field& field, double value) {
  if (std::isnan(value)) reject("'{}' has a NaN.", field.name);
  if (is_float(field.dtype)) return reals.push_back(value);
  if (value != std::trunc(value) || std::abs(value) >= 0x1p63) {
    reject("'{}' has {}, but the model takes whole numbers of 64 bits.", field.name, value);
  }
  append(field, static_cast<int64_t>(value));
}

std::string_view other_name(const Field& field, const Schema& schema) {
  return field.name == "labels" && !schema.find("label") ? "label" : "";
}

Bindings complete_record(Record& record, const Schema& schema) {
  for (size_t index = 0; index < record.size(); ++index) {
    if (record[index]) fit_rank(*record[index], schema.fields[index]);
  }
  for (size_t index = 0; index < record.size(); ++index) {
    const Field &field = schema.fields[index], &source = schema.fields[field.source];
    if (field.fallback == Fallback::kNothing || field.shape != source.shape) continue;
    const std::optional<Item>&item = record[index], &tokens = record[field.source];
    if (item && tokens && item->shape != tokens->shape) {
      reject_lengths(field, item->shape[0], source, tokens->shape[0]);
    }
  }
  add_fallbacks(record, schema);
  require_items(record, schema);
  return sizes_needed(record, schema);
}

void fill_slots(const Record& record, const Schema& schema, const Bindings& dims, Slots slots) {
  for (size_t index = 0; index < slots.size(); ++index) {
    if (slots[index].empty()) continue;
    const Field& field = schema.fields[index];
    fill_with(field.dtype, slots[index], field.padding);
    if (!record[index]) continue;
    const Item& item = *record[index];
    const Extents shape = evaluate(field.shape, dims), strides = dense_strides(shape);
    if (!std::ranges::equal(item.shape, shape, std::less_equal{})) {
      reject("'{}' has the shape {}, but the other inputs leave it {}.", field.name, item.shape,
             shape);
    }
    const int64_t row = item.shape.empty() ? 1 : item.shape.back();
    const Bytes width = size_of(field.dtype);
    for (int64_t first = 0; first < element_count(item.shape); first += row) {
      const auto out =
          slots[index].subspan(strided_offset(item.shape, strides, first) * width, row * width);
      if (is_float(field.dtype)) {
        fill_elements(field.dtype, out, [&](size_t at) { return item.reals[first + at]; });
      } else {
        fill_elements(field.dtype, out, [&](size_t at) { return item.integers[first + at]; });
      }
    }
  }
}

}  // namespace pipefit
