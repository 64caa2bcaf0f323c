#include "launch/files/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "ir/error.h"
#include "ir/file/graph_file.h"
#include "ir/text.h"
#include "models/builtin.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLargestGraph = 256 * kMiB;
constexpr size_t kMostSuggested = 12;

// What cannot be examined counts as absent. Opening it gives the cause.
fs::file_type type_of(const fs::path& path) {
  std::error_code unreadable;
  return fs::status(path, unreadable).type();
}

bool is_folder(const fs::path& path) { return type_of(path) == fs::file_type::directory; }

std::string find_state(const fs::path& folder) {
  for (const char* name : {kStateFile, kShardIndexFile}) {
    if (is_present(folder / name)) return folder / name;
  }
  return "";
}

// With the path by which the user would name them.
std::vector<std::string> model_folders_beside(const fs::path& path) {
  const fs::path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  std::vector<std::string> found;
  std::error_code error;
  for (fs::directory_iterator entry(parent.empty() ? "." : parent, error), end;
       !error && entry != end && found.size() < kMostSuggested; entry.increment(error)) {
    if (type_of(entry->path() / kGraphFile) != fs::file_type::regular) continue;
    found.push_back(parent / entry->path().filename());
  }
  std::ranges::sort(found);
  return found;
}

[[noreturn]] void reject_absent(const std::string& name) {
  std::vector<std::string> choices = model_folders_beside(name);
  if (name.substr(0, name.find(':')).find('/') != std::string::npos) {
    reject("there is no model folder '{}'. {}", name,
           choices.empty() ? "pipefit.capture(...).save(folder) makes one in Python."
                           : suggestion(name, choices));
  }
  const std::vector<std::string> builtins = builtin_names();
  choices.insert(choices.begin(), builtins.begin(), builtins.end());
  const std::string word = split_text(name, ':').front();
  reject("unknown model '{}': it is no built-in and no folder. {}", word,
         suggestion(word, choices));
}

[[noreturn]] void reject_without_graph(const fs::path& folder) {
  if (is_present(folder / "config.json")) {
    reject(
        "'{}' looks like a Hugging Face folder: it has no graph.json. Make a model folder of it in "
        "Python,\n       with pipefit.capture(model, example).save(folder).",
        folder.string());
  }
  if (!find_state(folder).empty()) {
    reject("'{0}' has weights but no graph.json. Name their model, and add --weights {0}.",
           folder.string());
  }
  reject("'{}' is not a model folder: it has no graph.json. {}", folder.string(),
         "pipefit.capture(...).save(folder) makes one in Python.");
}

std::string read_graph(const std::string& path) {
  try {
    return File(path, File::Mode::kRead).read_all(kLargestGraph);
  } catch (const Error& error) {
    reject("{}.", error.what());
  }
}

OpenedModel open_folder(const fs::path& folder) {
  const std::string path = folder / kGraphFile;
  if (type_of(path) == fs::file_type::not_found) reject_without_graph(folder);
  ModelOrigin origin{folder, read_graph(path)};
  Model model = parse_graph(origin.graph_json, path);
  return {std::move(model), std::move(origin)};
}

std::string state_at(const std::string& weights) {
  if (!is_folder(weights)) return weights;
  std::string path = find_state(weights);
  if (!path.empty()) return path;
  // The reader knows what to say of a pickle.
  if (const fs::path old = fs::path(weights) / "pytorch_model.bin"; is_present(old)) return old;
  reject("--weights {}: that folder has no {} and no {}.", weights, kStateFile, kShardIndexFile);
}

}  // namespace

bool is_present(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

std::string weights_path_in(const std::string& folder) { return fs::path(folder) / kStateFile; }

std::vector<Weight> state_of(const Model& model) {
  std::vector<Weight> weights = model.weights;
  std::erase_if(weights,
                [](const Weight& weight) { return weight.kind == Weight::Kind::kConstant; });
  return weights;
}

std::vector<Weight> stored_constants_of(const Model& model) {
  std::vector<Weight> weights = model.weights;
  std::erase_if(weights, [](const Weight& weight) {
    return weight.kind != Weight::Kind::kConstant ||
           weight.initializer.kind != Initializer::Kind::kStored;
  });
  return weights;
}

OpenedModel open_model(const std::string& name) {
  const fs::path path = name;
  const bool is_builtin =
      std::ranges::count(builtin_names(), lower_case(split_text(name, ':').front())) > 0;
  // A folder of that name with no graph is most likely the --out of an earlier run.
  if (is_builtin && !is_present(path / kGraphFile))
    return {.model = make_builtin(name), .is_built_in = true};
  if (is_folder(path)) {
    OpenedModel opened = open_folder(path);
    if (is_builtin) {
      opened.note = fmt::format("Using the folder ./{0}. For the built-in, write `{0}:`.\n", name);
    }
    return opened;
  }
  if (type_of(path) == fs::file_type::not_found) reject_absent(name);
  if (path.filename() != kGraphFile) {
    reject("'{}' is not a model folder{}.", name,
           name.ends_with(".safetensors") ? ". Name the model, and give this file as --weights"
                                          : ", or the graph.json of one, or cannot be read");
  }
  return open_folder(path.has_parent_path() ? path.parent_path() : ".");
}

bool holds_tensor(const std::string& weights, const std::string& name) {
  const std::string path = state_at(weights);
  return !path.ends_with(".json") && SafetensorsReader(path).find(name) != nullptr;
}

OpenedWeights open_weights(const Model& model, const ModelOrigin& origin,
                           const std::string& weights) {
  const auto files = std::make_shared<WeightFiles>();
  OpenedWeights opened{files};
  if (!weights.empty()) {
    opened.path = state_at(weights);
  } else if (!origin.folder.empty()) {
    opened.path = find_state(origin.folder);
  }

  const std::vector<Weight> state = state_of(model);
  const auto is_stored = [](const Weight& weight) {
    return weight.initializer.kind == Initializer::Kind::kStored;
  };
  if (!opened.path.empty()) {
    const std::vector<std::string> unused = files->add(opened.path, model.graph, state);
    if (!unused.empty()) {
      opened.note = fmt::format("Ignoring {} in '{}' that the model lacks, such as {}.\n",
                                counted(std::ssize(unused), "tensor"), opened.path, unused.front());
    }
  } else if (std::ranges::any_of(state, is_stored)) {
    reject("'{}' has no {}, so it can only be planned. To run it, give --weights.", origin.folder,
           kStateFile);
  }

  const std::vector<Weight> constants = stored_constants_of(model);
  if (constants.empty()) return opened;
  const std::string path = fs::path(origin.folder) / kConstantsFile;
  if (!is_present(path)) {
    reject(
        "'{}' is missing, and the model needs {} from it, such as {}. No state_dict holds those.\n"
        "       If the model was on the meta device, capture and save it again with real tensors.",
        path, counted(std::ssize(constants), "constant"),
        model.graph.value(constants.front().value).name);
  }
  files->add(path, model.graph, constants);
  return opened;
}

}  // namespace pipefit
