#pragma once

// Follows the examples of a batch through a graph.

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace pipefit {

// Where the examples are in a value: axis `axis` is [outer, batch, inner] in row-major order.
struct ExampleAxis {
  int axis = 0;
  Dim outer = 1, inner = 1;

  bool operator==(const ExampleAxis&) const = default;
};

// How a value of a whole batch follows from its values on consecutive pieces of that batch, each of
// whole norm groups. When in doubt, a value is mixed.
struct Flow {
  enum class Kind {
    kShared,      // Each piece gives the same value.
    kUniform,     // Axis `examples.axis` is [outer, n * batch, inner], and constant in the middle.
    kPerExample,  // Each piece gives the elements of its own examples.
    kGroups,      // The statistics of a batch norm: each piece gives the rows of its own groups.
    kTotal,       // The pieces' values add up to it.
    kMixed
  };

  Kind kind = Kind::kShared;
  ExampleAxis examples;
  bool zero = false;  // A shared value that is known to be all zeros, and so is also a total.

  // For a mixed value: the one with which mixing began, and what its node does to the examples.
  ValueId origin = kNone;
  std::string_view reason;
  bool of_totals = false;  // It is computed from totals and shared values, and from nothing else.

  bool has_examples() const { return kind == Kind::kUniform || kind == Kind::kPerExample; }
  bool adds_up() const { return kind == Kind::kTotal || zero; }
};

// It may be asked while the graph grows, and looks at each node once.
class BatchFlow {
 public:
  explicit BatchFlow(const Graph& graph) : graph_(graph) {}

  // The reference stays valid.
  const Flow& of(ValueId value);

  // Set if each element belongs to one example and is computed without regard to the others. In a
  // uniform value, the examples are taken to lie as far out as they can.
  std::optional<ExampleAxis> examples_in(ValueId value);

  // For a mixed value, such as "`head` (matmul) compares examples with one another".
  std::string mixing_in(ValueId value);

 private:
  const Graph& graph_;
  std::deque<Flow> flows_;
};

// The layer and op that compute a value, followed by `reason`.
std::string blame(const Graph& graph, ValueId value, std::string_view reason);

}  // namespace pipefit
