#include "runtime/data/image/folders.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <ranges>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/gzip.h"
#include "runtime/data/image/labelled.h"
#include "runtime/data/listing.h"

namespace pipefit {
namespace {

using Names = std::vector<std::string>;

constexpr Bytes kLongestClassList = 16 * kMiB;

// The folders of `root` that are splits. A class may be named "train" too, but it holds images.
std::map<Split, std::string> splits_in(const std::string& root) {
  std::map<Split, std::string> splits;
  for (const std::string& name : entries_of(root).folders) {
    if (split_named(name) == Split::kUnnamed) continue;
    const Entries entries = entries_of(path_in(root, name));
    if (std::ranges::count_if(entries.files, has_image_extension) < std::ssize(entries.folders)) {
      splits.emplace(split_named(name), path_in(root, name));
    }
  }
  // It may hold them in folders of its own, but then it is alone among many other classes.
  if (splits.size() == 1) {
    const Names names = entries_of(root).folders;
    const auto is_class = [&](const std::string& name) {
      return split_named(name) == Split::kUnnamed &&
             std::ranges::any_of(files_under(path_in(root, name)), has_image_extension);
    };
    if (std::ranges::any_of(names, is_class)) return {};
  }
  return splits;
}

std::string folder_for(DataUse use, const std::string& root) {
  std::map<Split, std::string> splits = splits_in(root);
  if (splits.empty()) return root;
  const bool trains = use == DataUse::kTraining;
  if (!trains) splits.erase(Split::kTrain);
  if (splits.empty() || trains != (splits.begin()->first == Split::kTrain)) {
    reject("the data '{}' has no folder {} with a folder for each class. Name the folder to use.",
           root, trains ? "train" : "val or test");
  }
  return splits.begin()->second;
}

Names listed_classes(const std::string& path) {
  const PathKind kind = kind_of_path(path);
  if (kind == PathKind::kFolder) return entries_of(folder_for(DataUse::kTraining, path)).folders;
  if (kind != PathKind::kFile) reject("--classes '{}' is neither a folder nor a file.", path);
  std::string text = leading_bytes(path, kLongestClassList);
  if (text.find('\0') != std::string::npos) {
    reject("--classes '{}' is not text in UTF-8. If it is UTF-16, save it as UTF-8.", path);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::ranges::replace(text, '\r', '\n');
  Names names = split_text(text, '\n');
  std::erase(names, "");
  if (names.empty()) reject("--classes '{}' is empty. Put a name on each line.", path);
  return names;
}

std::string some_of(const Names& names) {
  constexpr size_t kShown = 12;
  return fmt::format("{}{}", fmt::join(names | std::views::take(kShown), ", "),
                     names.size() > kShown ? ", ..." : "");
}

// Empty unless `folder` is a split with a training split beside it.
Names classes_beside(const std::string& folder) {
  if (split_named(name_of_path(folder)) == Split::kUnnamed) return {};
  const std::string parent = folder_of(folder);
  for (const std::string& name : entries_of(parent).folders) {
    if (split_named(name) != Split::kTrain) continue;
    if (Names names = entries_of(path_in(parent, name)).folders; !names.empty()) return names;
  }
  return {};
}

// A folder may lack a class, and then its own order gives the later ones the wrong numbers.
// `outputs` is the model's count of classes, or 0 if it does not say.
Names classes_for(const std::string& folder, const DataRequest& request, int64_t outputs) {
  if (const std::string& path = request.options.classes; !path.empty()) {
    Names names = listed_classes(path);
    if (outputs > 0 && std::ssize(names) > outputs) {
      reject("--classes '{}' has {} names ({}), but the model has {}.", path, names.size(),
             some_of(names), counted(outputs, "class", "classes"));
    }
    return names;
  }
  const Names& known = request.known.names;
  Names own = entries_of(folder).folders;
  if (request.use == DataUse::kTraining) {
    const auto is_known = [&](const std::string& name) {
      return std::ranges::count(known, name) > 0;
    };
    return std::ranges::all_of(own, is_known) ? known : own;
  }
  if (!known.empty()) return known;
  if (Names beside = classes_beside(folder); !beside.empty()) return beside;
  if (!own.empty() && std::ssize(own) < outputs && !request.known.untrained) {
    reject(
        "'{}' has {} ({}), but the model has {}, and nothing says which of them these are. Give "
        "--classes with the folder that it was trained on, or a file with the name of each class "
        "on a line, in the model's order.",
        folder, counted(std::ssize(own), "class", "classes"), some_of(own), outputs);
  }
  return own;
}

class ImageFolders : public LabelledImages {
 public:
  ImageFolders(const std::string& root, const DataRequest& request, Schema wanted)
      : LabelledImages(std::move(wanted), request.options, "folders of images") {
    require_image_codecs();
    fit_model();
    const std::string folder = folder_for(request.use, root);
    if (folder != root) split_ = name_of_path(folder);
    classes_ = classes_for(folder, request, label_field().classes);
    renumbers_ = !request.known.names.empty() && classes_ != request.known.names;
    const Entries entries = entries_of(folder);
    skipped_ = std::ssize(entries.files);
    for (const std::string& name : entries.folders) add_class(folder, name);
    if (paths_.empty()) {
      reject("'{}' has no folders with JPEG or PNG images. Put each class in a folder of its own.",
             folder);
    }
    if (!label_field().admits(std::ranges::max(labels_))) {
      reject("'{}' has {} classes ({}), but the model has {}.", folder, classes_.size(),
             some_of(classes_), label_field().classes);
    }
  }

  int64_t size() const override { return std::ssize(paths_); }
  Names class_names() const override { return classes_; }
  bool is_slow() const override { return true; }

  std::string summary() const override {
    std::string text = fmt::format("{}{} in {}", counted(size(), "image"),
                                   split_.empty() ? "" : fmt::format(" of {}/", split_),
                                   counted(std::ssize(classes_), "class", "classes"));
    if (label_field().classes > std::ssize(classes_)) {
      text += fmt::format(", the first of the model's {}", format_count(label_field().classes));
    }
    if (renumbers_) text += ", which are not those that the weights were trained on";
    if (skipped_ > 0) {
      text += fmt::format(" ({} skipped as not JPEG or PNG, or in no class)",
                          counted(skipped_, "file"));
    }
    return text;
  }

 private:
  void add_class(const std::string& folder, const std::string& name) {
    Names files = files_under(path_in(folder, name));
    skipped_ += static_cast<int64_t>(std::erase_if(files, std::not_fn(has_image_extension)));
    if (files.empty()) return;
    const auto found = std::ranges::find(classes_, name);
    if (found == classes_.end()) {
      reject(
          "'{}' has the class '{}', which is not among the model's ({}). Rename or remove that "
          "folder, or name the model's classes with --classes.",
          folder, name, some_of(classes_));
    }
    if (std::ranges::count(classes_, name) > 1) {
      reject(
          "the model's classes have '{}' twice, so that folder's label is not known. Give "
          "--classes a file in which each has a name of its own.",
          name);
    }
    std::ranges::move(files, std::back_inserter(paths_));
    labels_.resize(paths_.size(), static_cast<int>(found - classes_.begin()));
  }

  Image image(int64_t example) const override { return read_image(paths_[example]); }
  double label(int64_t example) const override { return labels_[example]; }

  std::string split_;
  Names classes_, paths_;
  std::vector<int> labels_;
  int64_t skipped_ = 0;
  bool renumbers_ = false;
};

}  // namespace

bool has_image_extension(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "jpg" || extension == "jpeg" || extension == "jpe" || extension == "jfif" ||
         extension == "png";
}

std::unique_ptr<Dataset> open_image_folders(const std::string& root, const DataRequest& request,
                                            Schema schema) {
  return std::make_unique<ImageFolders>(root, request, std::move(schema));
}

}  // namespace pipefit
