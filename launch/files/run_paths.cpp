#include "launch/files/run_paths.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "ir/error.h"
#include "launch/files/distilled_files.h"
#include "runtime/checkpoint/shelf.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

// Whether `path` is `other`, or lies in it.
bool is_within(const fs::path& path, const fs::path& other) {
  const auto resolved = [](const fs::path& name) {
    std::error_code unreadable;
    const fs::path full = fs::weakly_canonical(fs::absolute(name, unreadable), unreadable);
    return full.has_filename() ? full : full.parent_path();
  };
  const fs::path inner = resolved(path), outer = resolved(other);
  return !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

fs::path checkpoints_in(const fs::path& out) { return out / kCheckpointsFolder; }

std::vector<std::string> data_paths(const RunOptions& options) {
  std::vector<std::string> paths{options.data, options.eval_data, options.data_options.classes};
  std::erase_if(paths, [](const std::string& path) { return path.empty() || path == "synthetic"; });
  return paths;
}

// Also the folder's own weights when --weights are used in their place.
std::vector<std::string> weight_paths(const Request& request) {
  std::vector<std::string> paths = request.weights.source->paths();
  if (!request.weights.path.empty()) paths.push_back(request.weights.path);
  if (!request.origin.folder.empty()) paths.push_back(weights_path_in(request.origin.folder));
  std::erase_if(paths, std::not_fn(is_present));
  return paths;
}

void check_file(std::string_view flag, const std::string& path, const RunOptions& options,
                const Request& request) {
  for (const std::string& data : data_paths(options)) {
    if (is_within(path, data))
      reject("{} {} would write into the data, '{}'. Put it elsewhere.", flag, path, data);
  }
  std::vector<std::string> model = weight_paths(request);
  if (!request.origin.folder.empty()) model.push_back(fs::path(request.origin.folder) / kGraphFile);
  for (const std::string& file : model) {
    if (is_within(path, file))
      reject("{} {} would overwrite a file of the model. Put it elsewhere.", flag, path);
  }
  for (const std::string& file : {request.saved_path, request.cluster_path}) {
    if (!file.empty() && is_within(path, file))
      reject("{} {} would overwrite the saved plan or the cluster file. Put it elsewhere.", flag,
             path);
  }
  for (const char* name : {kStateFile, kConstantsFile, kGraphFile, kDistilledFile, kSheetFile}) {
    if (!options.saving.out.empty() && is_within(path, fs::path(options.saving.out) / name))
      reject("{} {} is where --out puts the weights or their graph. Put it elsewhere.", flag, path);
  }
  if (!options.saving.out.empty() && is_within(path, checkpoints_in(options.saving.out)))
    reject("{} {} is where --out puts the checkpoints. Put it elsewhere.", flag, path);
}

void check_out(const RunOptions& options, const Request& request) {
  const std::string target = weights_path_in(options.saving.out);
  for (const std::string& file : weight_paths(request)) {
    if (is_within(target, file) ||
        (!options.saving.resume && is_within(file, checkpoints_in(options.saving.out)))) {
      reject("--out {} would replace the model's weights, '{}'. Choose another folder.",
             options.saving.out, file);
    }
  }
  if (request.origin.folder.empty() && is_present(fs::path(options.saving.out) / kGraphFile)) {
    reject("--out {} has the graph.json of another model. Choose another folder.",
           options.saving.out);
  }
  for (const std::string& data : data_paths(options)) {
    if (is_within(data, target))
      reject("--out {} would replace the data, '{}'. Choose another folder.", options.saving.out,
             data);
  }
}

}  // namespace

void check_run_paths(const RunOptions& options, const Request& request) {
  if (!options.log.empty()) check_file("--log", options.log, options, request);
  if (!options.trace.empty()) check_file("--trace", options.trace, options, request);
  if (!options.trace.empty() && !options.log.empty() && is_within(options.trace, options.log))
    reject("--trace and --log name the same file.");
  const SavingOptions& saving = options.saving;
  if (saving.resume && saving.overwrite) reject("give --resume or --overwrite, not both.");
  if (saving.out.empty() && (saving.resume || saving.overwrite || saving.every)) {
    reject("{} needs --out, the run's folder.", saving.resume      ? "--resume"
                                                : saving.overwrite ? "--overwrite"
                                                                   : "--save-every");
  }
  if (!saving.out.empty()) check_out(options, request);
}

}  // namespace pipefit
