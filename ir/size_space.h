#pragma once

// Questions about all the sizes that a plan covers at once.

#include <optional>
#include <vector>

#include "ir/model.h"

namespace pipefit {

// The sizes between two corners that meet some conditions.
class SizeSpace {
 public:
  // A dimension that `smallest` leaves out does not vary.
  SizeSpace(Bindings smallest, Bindings largest, const std::vector<Condition>& conditions = {});

  struct Peak {
    int64_t bound = 0;           // No value is above this.
    std::optional<Bindings> at;  // Where the largest value that was found is, if above the floor.
  };

  // The most that `size` is, or `floor` if it never exceeds that. Branch and bound: a size that
  // grows with each dimension takes one step. After a few thousand steps the bound is left loose.
  Peak peak(const Dim& size, int64_t floor = 0) const;

  // Enough for a dense tensor at any of the sizes.
  Bytes most_bytes(const TensorType& type) const;

  // Whether no axis is anywhere larger than at the largest sizes. Cheap, and false if in doubt.
  bool grows(const Shape& shape) const;

 private:
  Bindings smallest_, largest_;
  std::vector<Condition> conditions_;  // Those that may fail somewhere.
};

// False also if the condition divides by a size that is not positive.
bool holds(const Condition& condition, const Bindings& sizes);

}  // namespace pipefit
