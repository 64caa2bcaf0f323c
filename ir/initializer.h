#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ir/tensor_type.h"

namespace pipefit {

// How a weight starts.
struct Initializer {
  enum class Kind {
    kConstant,
    kNormal,
    kUniform,
    kGiven,  // As `given`.
    kStored  // It must be read from a file, or from the user's program.
  };

  Kind kind = Kind::kConstant;
  double scale = 0;
  std::shared_ptr<const std::vector<std::byte>> given;

  static Initializer constant(double value) { return {Kind::kConstant, value}; }
  static Initializer normal(double deviation) { return {Kind::kNormal, deviation}; }
  static Initializer uniform(double bound) { return {Kind::kUniform, bound}; }  // About zero.
};

// Fills `out` with the weight's elements from number `first` on. Each is a function of the
// seed, the name and its index alone, so any rank can make any part.
void initial_values(const Initializer& initializer, int64_t seed, std::string_view name,
                    DType dtype, int64_t first, std::span<std::byte> out);

}  // namespace pipefit
