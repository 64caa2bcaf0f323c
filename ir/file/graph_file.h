#pragma once

// A model's graph.json, as docs/formats.md describes it.

#include <string>
#include <string_view>

#include "ir/model.h"

namespace pipefit {

inline constexpr int kGraphFileVersion = 1;

// Nodes that no result needs are left out.
std::string graph_json(const Model& model);

// The text is not trusted: whatever is wrong with it throws InputError, which names `file_name`
// and the place.
Model parse_graph(std::string_view text, std::string_view file_name);

}  // namespace pipefit
