#pragma once

#include <memory>

#include "runtime/data/dataset.h"

namespace pipefit {

bool is_safetensors(std::string_view leading_bytes);

// safetensors files, end to end, with a tensor for each input whose first axis is the examples.
// Ids and labels are checked now, up to a bound, and everything when it is read.
std::unique_ptr<Dataset> open_tensor_files(const std::vector<std::string>& paths, Schema schema);

}  // namespace pipefit
