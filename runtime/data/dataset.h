#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "runtime/data/schema.h"

namespace pipefit {

enum class DataUse { kTraining, kEvaluation };

// One use of an example.
struct Draw {
  int64_t example = 0;
  std::optional<uint64_t> augmentation;  // The key of its random choices, if it may make any.
};

// Where to put each field of the schema. One that is empty is not wanted.
using Slots = std::span<const std::span<std::byte>>;

// Examples by number. Every rank opens the data itself, and reads only the fields that its stage
// uses. Several threads may read at once.
class Dataset {
 public:
  explicit Dataset(Schema schema) : schema_(std::move(schema)) {}
  virtual ~Dataset() = default;

  const Schema& schema() const { return schema_; }
  virtual int64_t size() const = 0;

  // The least sizes that hold the example. A dimension that is left out has its largest size.
  virtual Bindings dims(int64_t /*example*/) const { return {}; }

  // Fills the slots, which have their fields' bytes(dims), padded as needed.
  virtual void read(const Draw& draw, const Bindings& dims, Slots slots) const = 0;

  // What it holds, in a few words.
  virtual std::string summary() const = 0;

  // By label, if the data gives its classes by name.
  virtual std::vector<std::string> class_names() const { return {}; }

  // Whether an example takes so long to read that a batch is worth several threads.
  virtual bool is_slow() const { return false; }

 private:
  Schema schema_;
};

}  // namespace pipefit
