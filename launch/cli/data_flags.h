#pragma once

#include "runtime/data/options.h"

namespace CLI {
class App;
}

namespace pipefit {

inline constexpr const char* kDataHelp =
    "Text, JSON Lines, safetensors, IDX, folders of images by class, or `synthetic`";

// --resize, --crop, --flip, --normalize, --mean, --std and --classes. A bad value throws
// InputError.
void add_data_flags(CLI::App& app, DataOptions& options);

}  // namespace pipefit
