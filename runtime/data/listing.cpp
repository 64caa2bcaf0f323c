#include "runtime/data/listing.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

bool is_stray(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "__pycache__" || name == "@eaDir" ||
         name == "lost+found" || name == "$RECYCLE.BIN" || name == "Thumbs.db" ||
         name == "desktop.ini";
}

using FilesByFolder = std::map<std::string, std::vector<std::string>>;

void walk(const std::string& folder, std::vector<fs::path> above, FilesByFolder& found) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (error) reject("cannot read '{}': {}", folder, error.message());
  const auto lies_in_it = [&](const fs::path& path) {
    return std::ranges::mismatch(real, path).in1 == real.end();
  };
  if (std::ranges::any_of(above, lies_in_it)) return;
  above.push_back(real);
  Entries entries = entries_of(folder);
  found[folder] = std::move(entries.files);
  for (const std::string& name : entries.folders) walk(path_in(folder, name), above, found);
}

// The last word that names one decides, so that "train-val/test.jsonl" is a test.
Split split_of(std::string_view path) {
  Split split = Split::kUnnamed;
  std::string word;
  for (const char letter : lower_case(path) + '/') {
    if (std::isalnum(static_cast<unsigned char>(letter))) {
      word += letter;
      continue;
    }
    word.erase(word.find_last_not_of("0123456789") + 1);
    if (split_named(word) != Split::kUnnamed) split = split_named(word);
    word.clear();
  }
  return split;
}

}  // namespace

PathKind kind_of_path(const std::string& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::regular) return PathKind::kFile;
  if (type == fs::file_type::directory) return PathKind::kFolder;
  if (type == fs::file_type::not_found || error == std::errc::too_many_symbolic_link_levels) {
    return PathKind::kMissing;
  }
  if (error) reject("cannot read '{}': {}", path, error.message());
  return PathKind::kOther;
}

Entries entries_of(const std::string& folder) {
  Entries entries;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      std::string name = entry.path().filename();
      if (is_stray(name)) continue;
      // The listing itself tells most files, which spares a large folder a call for each.
      const bool plain = !entry.is_symlink() && entry.is_regular_file();
      const PathKind kind = plain ? PathKind::kFile : kind_of_path(entry.path());
      if (kind == PathKind::kFile) {
        entries.files.push_back(std::move(name));
      } else if (kind == PathKind::kFolder) {
        entries.folders.push_back(std::move(name));
      }
    }
  } catch (const fs::filesystem_error& error) {
    reject("cannot read '{}': {}", folder, error.code().message());
  }
  std::ranges::sort(entries.files);
  std::ranges::sort(entries.folders);
  return entries;
}

std::vector<std::string> files_under(const std::string& folder) {
  FilesByFolder found;
  walk(folder, {}, found);
  std::vector<std::string> paths;
  for (const auto& [parent, names] : found) {
    for (const std::string& name : names) paths.push_back(path_in(parent, name));
  }
  return paths;
}

std::string path_in(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
}

std::string absolute_path(const std::string& path) {
  fs::path result;
  for (const fs::path& part : fs::absolute(path)) {
    if (!part.empty() && part != ".") result /= part;
  }
  return result;
}

std::string folder_of(const std::string& path) { return fs::path(path).parent_path(); }

std::string name_of_path(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string extension_of(const std::string& path) {
  std::string name = lower_case(name_of_path(path));
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(dot + 1);
}

Split split_named(std::string_view word) {
  const std::string name = lower_case(word);
  if (name == "train" || name == "training") return Split::kTrain;
  if (name == "val" || name == "valid" || name == "validation" || name == "dev" || name == "eval") {
    return Split::kValidation;
  }
  if (name == "test" || name == "testing" || name == "t10k") return Split::kTest;
  return Split::kUnnamed;
}

std::vector<std::string> files_for(DataUse use, const std::string& folder,
                                   std::vector<std::string> paths) {
  const auto split = [&](std::string_view path) { return split_of(path.substr(folder.size())); };
  std::set<Split> splits;
  for (const std::string& path : paths) splits.insert(split(path));
  if (splits.size() < 2) return paths;
  if (use == DataUse::kEvaluation) {
    splits.erase(Split::kTrain);
    if (*splits.begin() == Split::kUnnamed) return paths;
    std::erase_if(paths, [&](const std::string& path) { return split(path) != *splits.begin(); });
  } else if (splits.contains(Split::kTrain) || splits.contains(Split::kUnnamed)) {
    std::erase_if(paths, [&](const std::string& path) {
      return split(path) == Split::kValidation || split(path) == Split::kTest;
    });
  }
  return paths;
}

}  // namespace pipefit
