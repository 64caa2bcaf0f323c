#pragma once

#include <deque>
#include <string>
#include <vector>

#include "ir/attributes.h"
#include "ir/tensor_type.h"

namespace pipefit {

struct Op;

// Places in a graph. A graph only grows, so they are stable.
using ValueId = int;
using NodeId = int;
inline constexpr int kNone = -1;

enum class Role {
  kInput,      // Comes from the host for each micro-batch.
  kWeight,     // Lasts from step to step.
  kTotal,      // Zero at the start of a step; a sum over micro-batches, stages and replicas.
  kTemporary,  // The output of a node.
};

// Where the elements of a value are. A view shares the storage of another value; every other value
// is its own dense storage. Offset and strides count elements.
struct Layout {
  ValueId storage = kNone;
  Dim offset;
  Shape strides;
};

struct Value {
  TensorType type;
  Layout layout;
  Role role = Role::kTemporary;
  std::string name;         // Empty for a temporary.
  NodeId producer = kNone;  // Set for a temporary.

  bool is_dense() const { return pipefit::is_dense(type.shape, layout.strides); }
};

struct Node {
  const Op* op = nullptr;
  std::vector<ValueId> inputs;
  Attributes attributes;
  std::string path;       // The user's name for the layer.
  NodeId origin = kNone;  // For a node of a gradient, the node that it differentiates.
  std::vector<ValueId> outputs;
};

// A computation in static single assignment form. Nodes come after the nodes that they read.
// References to values and nodes stay valid as the graph grows.
class Graph {
 public:
  ValueId add_source(Role role, std::string name, TensorType type);

  // Checks the node against its op, and gives it its outputs. Throws InputError.
  const Node& add_node(Node node);

  // For passes over a finished graph. No shape rule checks the result.
  void set_dtype(ValueId id, DType dtype) { values_.at(id).type.dtype = dtype; }
  Attributes& attributes_of(NodeId id) { return nodes_.at(id).attributes; }

  const Value& value(ValueId id) const { return values_.at(id); }
  const Node& node(NodeId id) const { return nodes_.at(id); }
  int value_count() const { return static_cast<int>(values_.size()); }
  int node_count() const { return static_cast<int>(nodes_.size()); }

  ValueId storage_of(ValueId id) const { return value(id).layout.storage; }

  // A source's name, or the layer and op that compute a temporary.
  std::string describe(ValueId id) const;

  // For each node, whether any of `results` depends on it.
  std::vector<bool> nodes_needed_for(const std::vector<ValueId>& results) const;

  // For each value, whether it is or depends on a source of that role.
  std::vector<bool> values_depending_on(Role role) const;

 private:
  std::vector<Value> infer_outputs(const Node& node) const;

  std::deque<Value> values_;
  std::deque<Node> nodes_;
};

}  // namespace pipefit
