#pragma once

#include <compare>
#include <vector>

#include "ir/program.h"

namespace pipefit::verifier {

// Bytes [begin, end) of each copy of a buffer.
struct Region {
  BufferId buffer = kNone;
  Bytes begin = 0;
  Bytes end = 0;

  auto operator<=>(const Region&) const = default;
};

// What an instruction does with one operand, or with the workspace.
struct Access {
  int region = 0;
  bool reads = false;
  bool writes = false;
  std::vector<size_t> may_replace;  // Accesses of the instruction whose very bytes this may write.
};

// All that a program touches, at any of its sizes. Each body is evaluated once.
struct Accesses {
  std::vector<Region> regions;                           // Distinct.
  std::vector<std::vector<std::vector<Access>>> bodies;  // By body, then instruction.
  std::vector<int> kept;                                 // Regions that are valid between steps.
  std::vector<int> produced;                             // Regions that a step must leave valid.
};

// Checks that each operand lies in its buffer and suits its instruction.
Accesses list_accesses(const Program& program);

}  // namespace pipefit::verifier
