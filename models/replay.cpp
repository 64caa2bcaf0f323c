#include "models/replay.h"

#include "ir/error.h"
#include "ir/op.h"

namespace pipefit {

Replay::Replay(const Graph& from, Builder& to, std::optional<Bindings> sizes)
    : from_(from), to_(to), sizes_(std::move(sizes)), copies_(from.value_count()) {}

void Replay::bind_random_state(Tensor state) {
  for (ValueId id = 0; id < from_.value_count(); ++id) {
    if (from_.value(id).name == kRandomStateInput) bind(id, state);
  }
}

Tensors Replay::run(const std::vector<ValueId>& results) {
  const std::vector<bool> needed = from_.nodes_needed_for(results);
  for (NodeId id = 0; id < from_.node_count(); ++id) {
    if (needed[id] && !copies_[from_.node(id).outputs[0]]) copy_node(from_.node(id));
  }
  Tensors tensors;
  tensors.reserve(results.size());
  for (const ValueId id : results) tensors.push_back(copies_[id]);
  return tensors;
}

// A draw and its gradient share a stream, and so do their copies.
void Replay::copy_node(const Node& node) {
  Tensors inputs;
  for (const ValueId id : node.inputs) {
    if (!inputs.emplace_back(copies_[id])) fail("nothing stands for {}", from_.describe(id));
  }
  Attributes attributes = sizes_ ? node.attributes.bound(*sizes_) : node.attributes;
  if (attributes.has("stream")) {
    const auto own = streams_.try_emplace(attributes.integer("stream"), to_.new_random_stream());
    attributes.set_dim("stream", own.first->second);
  }
  const std::string& outer = to_.place().path;
  const bool has_both = !outer.empty() && !node.path.empty();
  const Builder::Scope scope(to_, {outer + (has_both ? "." : "") + node.path});
  const Tensors outputs = to_.apply(node.op->name, inputs, attributes);
  for (size_t i = 0; i < outputs.size(); ++i) copies_[node.outputs[i]] = outputs[i];
}

}  // namespace pipefit
