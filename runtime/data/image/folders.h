#pragma once

#include <memory>

#include "runtime/data/open.h"

namespace pipefit {

bool has_image_extension(const std::string& path);

// A folder for each class, with JPEG and PNG files at any depth, numbered and ordered as by
// torchvision's ImageFolder. `root` may instead hold such folders as train, and val or test.
std::unique_ptr<Dataset> open_image_folders(const std::string& root, const DataRequest& request,
                                            Schema schema);

}  // namespace pipefit
