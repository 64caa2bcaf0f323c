#pragma once

// Masks, positions and rotary tables are made once at the top of a model and read by every layer.
// Each task that reads such a value makes it again, so it is neither sent nor kept.

#include <vector>

#include "ir/training_graph.h"

namespace pipefit {

// For each node, whether it is such a kernel: one of a forward pass that depends only on inputs,
// small constants and sizes, and that is cheap together with all that it depends on.
std::vector<bool> find_rebuilt(const TrainingGraph& training, const Bindings& sizes);

// `nodes`, with each rebuilt kernel that they depend on just before the first that does.
std::vector<NodeId> with_rebuilt(const Graph& graph, const std::vector<bool>& rebuilt,
                                 const std::vector<NodeId>& nodes);

}  // namespace pipefit
