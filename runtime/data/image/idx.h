#pragma once

#include <memory>

#include "runtime/data/open.h"

namespace pipefit {

bool is_idx(std::string_view leading_bytes);

// Those of `files` that are IDX, among the ones whose names suggest it.
std::vector<std::string> idx_files(std::vector<std::string> files);

// The file of images that suits the purpose, among the IDX files under a folder.
std::string choose_idx_images(const std::string& folder, std::vector<std::string> files,
                              DataUse use);

// An IDX file of images, and the file of labels beside it. Either may be gzipped.
std::unique_ptr<Dataset> open_idx(const std::string& images, const DataOptions& options,
                                  Schema schema);

}  // namespace pipefit
