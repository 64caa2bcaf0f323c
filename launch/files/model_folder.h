#pragma once

// MODEL is a built-in or a model folder: graph.json, model.safetensors with the state_dict, and
// constants.safetensors if the graph has stored constants. All here throw InputError for bad input.

#include <memory>
#include <optional>
#include <string>

#include "runtime/weights/files.h"
#include "runtime/weights/writer.h"

namespace pipefit {

inline constexpr const char* kGraphFile = "graph.json";
inline constexpr const char* kStateFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";  // Only read.
inline constexpr const char* kConstantsFile = "constants.safetensors";

// Where a model came from. Empty for a built-in, or for one that was made in memory.
struct ModelOrigin {
  std::string folder;
  std::string graph_json;
};

struct OpenedModel {
  Model model;
  ModelOrigin origin;
  std::string note;  // For the user, or empty.
  bool is_built_in = false;
};

// `name` is a built-in with its settings, a folder, or a folder's graph.json. Reads no weights.
OpenedModel open_model(const std::string& name);

struct OpenedWeights {
  std::shared_ptr<const WeightFiles> source;  // Never null. It may hold nothing.
  std::string path;                           // Of the state_dict. Empty if the seed makes it.
  std::string note;                           // For the user, or empty.
};

// Finds and checks all that the model needs to run. The state_dict comes from `weights`, a file or
// a folder, or if that is empty from the model's folder.
OpenedWeights open_weights(const Model& model, const ModelOrigin& origin,
                           const std::string& weights = "");

// Whether `weights`, as above, is a single file or its folder, and has a tensor of that name.
bool holds_tensor(const std::string& weights, const std::string& name);

// Saves piece by piece, and changes the folder only once all is on the disk. If `source` is null or
// has no parameter, as for a model on the meta device, the folder gets no weights and loses those
// that it had. The same goes for stored constants, unless it has them all.
void save_model_folder(const std::string& folder, const Model& model, const WeightSource* source);

std::string weights_path_in(const std::string& folder);

bool is_present(const std::string& path);  // A broken link is.

std::vector<Weight> state_of(const Model& model);  // All but the constants.
std::vector<Weight> stored_constants_of(const Model& model);
WeightsLayout state_layout(const Model& model, const std::vector<std::string>& class_names = {});

// The files that will replace a folder's model. Until publish(), it is untouched.
class PendingFolder {
 public:
  // Writes the graph, unless it is empty, and the constants if `constants` has them. With a
  // `state`, it makes room at weights_path_in(folder), for WeightsWriters to fill.
  PendingFolder(std::string folder, const Model& model, const std::string& graph_json,
                const WeightSource* constants, const WeightsLayout* state);

  // With a graph, it also removes the older weights and constants that nothing replaces. At no
  // moment does one model's graph lie beside another's weights.
  void publish();

 private:
  std::string folder_, graph_json_;
  std::optional<PendingWeights> state_, constants_, graph_;
};

}  // namespace pipefit
