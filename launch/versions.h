#pragma once

#include <string>
#include <utility>
#include <vector>

namespace pipefit {

// Names and versions: pipefit's, and those of its back ends and libraries. A back end that is not
// in this build, or cannot be loaded here, has the reason instead. It opens no device.
using Versions = std::vector<std::pair<std::string, std::string>>;
Versions versions();

std::string versions_text(const Versions& all);

}  // namespace pipefit
