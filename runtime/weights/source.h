#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "ir/program.h"

namespace pipefit {

// Where weights start from: files, or the tensors of a running program. Several threads may read at
// once.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Fills `out` with the weight's bytes from `offset` on, in the weight's own type. Returns false
  // if it does not have the weight, which then starts as its initializer says.
  virtual bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const = 0;
};

}  // namespace pipefit
