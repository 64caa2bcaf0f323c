#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/dataset.h"

namespace pipefit {

enum class PathKind { kFile, kFolder, kMissing, kOther };

PathKind kind_of_path(const std::string& path);  // Follows links.

// The names in a folder, in order of their bytes, without what systems leave there: hidden names,
// __MACOSX and the like, and links that lead nowhere.
struct Entries {
  std::vector<std::string> files, folders;
};

Entries entries_of(const std::string& folder);

// The paths of such files at any depth, in the order of torchvision's ImageFolder: by folder, then
// by name. It follows links, but none that leads to a folder above it.
std::vector<std::string> files_under(const std::string& folder);

std::string path_in(const std::string& folder, std::string_view name);
std::string absolute_path(const std::string& path);  // With no slash at its end.
std::string folder_of(const std::string& path);
std::string name_of_path(const std::string& path);

// In lower case and without its dot. That of "a.jsonl.gz" is "jsonl".
std::string extension_of(const std::string& path);

// The part of a dataset that a word names, such as "train" or "t10k".
enum class Split { kTrain, kValidation, kTest, kUnnamed };

Split split_named(std::string_view word);

// If the paths below `folder` name several splits, the files of the one that suits the purpose,
// with validation before test. Otherwise all.
std::vector<std::string> files_for(DataUse use, const std::string& folder,
                                   std::vector<std::string> paths);

}  // namespace pipefit
