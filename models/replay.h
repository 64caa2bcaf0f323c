#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace pipefit {

// Adds a copy of some of one graph's nodes to another, inside the builder's current layer. Its
// random draws are its own.
class Replay {
 public:
  // With `sizes`, the copy has those in place of the dimensions.
  Replay(const Graph& from, Builder& to, std::optional<Bindings> sizes = std::nullopt);

  // For each source that the copy reads.
  void bind(ValueId source, Tensor value) { copies_.at(source) = value; }
  void bind_random_state(Tensor state);

  // Copies what these need and has not been copied yet.
  Tensors run(const std::vector<ValueId>& results);

 private:
  void copy_node(const Node& node);

  const Graph& from_;
  Builder& to_;
  std::optional<Bindings> sizes_;
  Tensors copies_;  // For each value.
  std::map<int64_t, int64_t> streams_;
};

}  // namespace pipefit
