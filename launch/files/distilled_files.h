#pragma once

#include <string>

#include "launch/job/request.h"

namespace pipefit {

inline constexpr const char* kDistilledFile = "distilled.safetensors";
inline constexpr const char* kSheetFile = "distilled.png";

// Writes those two beside the model.safetensors of a distillation, from what that holds. There is
// no sheet if the examples are not images, or if this build has no libpng.
void write_distilled_files(const std::string& folder, const Request& request);

}  // namespace pipefit
