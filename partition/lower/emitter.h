#pragma once

#include <unordered_map>

#include "partition/lower/draft.h"

namespace pipefit {

// Turns the nodes of a graph into instructions on the compute lane, and keeps track of where each
// storage is.
class Emitter {
 public:
  Emitter(Draft& draft, const Graph& graph) : draft_(draft), graph_(graph) {}

  // Says that a storage is at the start of `place`.
  void bind(ValueId storage, const Operand& place) {
    homes_[storage] = {place.buffer, place.offset, place.replica_step};
  }

  // Says where a storage is to go the next time that it is computed. Otherwise it gets a new
  // temporary each time.
  void direct(ValueId storage, const Operand& place) {
    destinations_[storage] = {place.buffer, place.offset, place.replica_step};
  }

  // An input of the graph that is not bound is first copied from its port.
  Operand read(Body& body, ValueId value);

  // With a `total`, the node adds its result to that value.
  void run(Body& body, NodeId id, ValueId total = kNone);

  // The same, but it is for the caller to append the kernel, which must have no halves.
  RunKernel call(Body& body, NodeId id, ValueId total = kNone);

 private:
  struct Home {
    BufferId buffer = kNone;
    Dim offset;
    int64_t replica_step = 0;
  };

  Operand write(ValueId storage);

  Draft& draft_;
  const Graph& graph_;
  std::unordered_map<ValueId, Home> homes_, destinations_;
};

}  // namespace pipefit
