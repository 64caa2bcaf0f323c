#include "runtime/data/open.h"

#include <algorithm>

#include "ir/error.h"
#include "runtime/data/gzip.h"
#include "runtime/data/image/folders.h"
#include "runtime/data/image/idx.h"
#include "runtime/data/json_lines.h"
#include "runtime/data/listing.h"
#include "runtime/data/roles.h"
#include "runtime/data/synthetic.h"
#include "runtime/data/tensor_files.h"
#include "runtime/data/text.h"

namespace pipefit {
namespace {

using Paths = std::vector<std::string>;

constexpr Bytes kSignatureBytes = 16;

enum class Kind { kText, kJsonLines, kSafetensors, kIdx, kImageFolders };

struct Found {
  Kind kind = Kind::kText;
  Paths paths;
};

bool is_named_json_lines(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "jsonl" || extension == "ndjson" || extension == "jsonlines";
}

Kind kind_of_file(const std::string& path, const Schema& schema) {
  const std::string leading = leading_bytes(path, kSignatureBytes);
  if (is_safetensors(leading) || extension_of(path) == "safetensors") return Kind::kSafetensors;
  if (is_idx(leading)) return Kind::kIdx;
  if (is_named_json_lines(path) || extension_of(path) == "json" ||
      begins_with_record(path, schema)) {
    return Kind::kJsonLines;
  }
  if (has_image_extension(path) && !takes_text(schema)) {
    reject("the data '{}' is one image. Name a folder that has a folder of images for each class.",
           path);
  }
  return Kind::kText;
}

// A folder may hold several kinds. What the model can use wins, and text comes last.
Found find_in_folder(const std::string& folder, DataUse use, const Schema& schema) {
  const Paths files = files_under(folder);
  const auto those = [&](const auto& test) {
    Paths chosen;
    std::ranges::copy_if(files, std::back_inserter(chosen), test);
    return chosen;
  };
  const auto find_images = [&]() -> std::optional<Found> {
    if (Paths idx = idx_files(files); !idx.empty()) {
      return Found{Kind::kIdx, {choose_idx_images(folder, std::move(idx), use)}};
    }
    if (std::ranges::none_of(files, has_image_extension)) return std::nullopt;
    return Found{Kind::kImageFolders, {folder}};
  };
  const std::optional<Found> images = takes_text(schema) ? std::nullopt : find_images();
  if (images && images->kind == Kind::kIdx && find_classifier_fields(schema)) return *images;

  const Paths tensors = those([](const std::string& path) {
    return extension_of(path) == "safetensors" && name_of_path(path) != "model.safetensors";
  });
  const auto has_records = [&](const std::string& path) {
    return begins_with_record(path, schema);
  };
  const Paths lines = those([&](const std::string& path) {
    return is_named_json_lines(path) || (extension_of(path) == "json" && has_records(path));
  });
  // A picture beside other data is not in a class, and a list of labels beside images is no data.
  const auto in_a_class = [&](const std::string& path) {
    return has_image_extension(path) && folder_of(path) != folder;
  };
  if (images && find_classifier_fields(schema) && std::ranges::any_of(files, in_a_class)) {
    return *images;
  }
  if (!tensors.empty()) return {Kind::kSafetensors, files_for(use, folder, tensors)};
  if (!lines.empty() && (!takes_text(schema) || lines.size() == files.size() ||
                         std::ranges::any_of(lines, has_records))) {
    return {Kind::kJsonLines, files_for(use, folder, lines)};
  }
  if (!images && !takes_text(schema)) {
    reject(
        "the data folder '{}' has no JPEG or PNG images, IDX files, JSON Lines or safetensors, and "
        "this model does not take text: its inputs are ({}).",
        folder, schema.text());
  }
  return images.value_or(Found{});
}

Found find_data(const DataRequest& request, const Schema& schema) {
  const PathKind kind = kind_of_path(request.path);
  if (kind == PathKind::kMissing) {
    reject("the data '{}' does not exist. Give a file, a folder, or 'synthetic'.", request.path);
  }
  if (kind == PathKind::kOther) {
    reject(
        "the data '{}' is a pipe or device, but training reads it in any order and more than "
        "once. Save it to a file first.",
        request.path);
  }
  const std::string path = absolute_path(request.path);  // The working folder may change.
  if (kind == PathKind::kFolder) return find_in_folder(path, request.use, schema);
  return {kind_of_file(path, schema), {path}};
}

std::unique_ptr<Dataset> open_files(const DataRequest& request, Schema schema) {
  const auto [kind, paths] = find_data(request, schema);
  if (kind == Kind::kIdx) return open_idx(paths[0], request.options, std::move(schema));
  if (kind == Kind::kImageFolders) return open_image_folders(paths[0], request, std::move(schema));
  if (request.options != DataOptions{}) {
    reject(
        "--resize, --crop, --flip, --normalize, --mean, --std and --classes are for folders of "
        "images and IDX files, which '{}' is not. Leave them out.",
        request.path);
  }
  if (kind == Kind::kJsonLines) return open_json_lines(paths, std::move(schema));
  if (kind == Kind::kSafetensors) return open_tensor_files(paths, std::move(schema));
  return open_text(request.path, std::move(schema));
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DataRequest& request, Schema schema) {
  if (request.path == "synthetic") {
    return make_synthetic(std::move(schema), request.seed, request.use);
  }
  try {
    return open_files(request, std::move(schema));
  } catch (const Error& error) {
    throw InputError(error.what());  // Before the run, even a failed read is the input's fault.
  }
}

}  // namespace pipefit
