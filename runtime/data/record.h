#pragma once

// Examples that give the model's inputs by name, in sizes of their own.

#include <optional>
#include <vector>

#include "ir/error.h"
#include "runtime/data/dataset.h"

namespace pipefit {

// One input of one example, in row-major order. A float field has `reals`, and any other
// `integers`.
struct Item {
  Extents shape;
  std::vector<int64_t> integers;
  std::vector<double> reals;

  // These throw InputError if the field cannot take the value.
  void append(const Field& field, int64_t value);
  void append(const Field& field, double value);
};

using Record = std::vector<std::optional<Item>>;  // By field.

// An example needs a larger size than the job covers.
struct TooLong : InputError {
  TooLong(const std::string& message, int64_t needed) : InputError(message), size(needed) {}

  int64_t size;
};

// What data may call the field instead, or nothing.
std::string_view other_name(const Field& field, const Schema& schema);

// Adds the items that fall back on others, and gives the least sizes that hold them all. Throws
// InputError if the model cannot take it; the caller adds which record it is.
Bindings complete_record(Record& record, const Schema& schema);

// Copies a complete record into the slots, with padding after each axis.
void fill_slots(const Record& record, const Schema& schema, const Bindings& dims, Slots slots);

}  // namespace pipefit
