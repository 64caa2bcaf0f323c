#pragma once

// Follows the examples of a batch through a graph.

#include <memory>
#include <optional>
#include <string>

#include "ir/graph.h"

namespace pipefit {

// Where the examples are in a value: axis `axis` is [outer, batch, inner] in row-major order.
struct ExampleAxis {
  int axis = 0;
  Dim outer = 1, inner = 1;

  bool operator==(const ExampleAxis&) const = default;
};

// It may be asked while the graph grows, and looks at each node once.
class BatchFlow {
 public:
  explicit BatchFlow(const Graph& graph);
  ~BatchFlow();

  // Set if each element belongs to one example and is computed without regard to the others.
  std::optional<ExampleAxis> examples_in(ValueId value);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pipefit
