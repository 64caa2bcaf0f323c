#include <algorithm>
#include <filesystem>

#include "ir/error.h"
#include "ir/file/graph_file.h"
#include "launch/files/model_folder.h"
#include "launch/files/text_file.h"
#include "launch/pieces.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

WeightsLayout layout_of(const Graph& graph, const std::vector<Weight>& weights,
                        std::map<std::string, std::string> metadata = {}) {
  std::vector<SavedTensor> tensors;
  tensors.reserve(weights.size());
  for (const Weight& weight : weights) {
    const Value& value = graph.value(weight.value);
    tensors.push_back({value.name, value.type, weight.aliases});
  }
  return lay_out_weights(std::move(tensors), std::move(metadata));
}

StoredWeight as_stored(const Graph& graph, const Weight& weight) {
  const Value& value = graph.value(weight.value);
  return {.name = value.name,
          .aliases = weight.aliases,
          .initializer = weight.initializer,
          .data = {.type = value.type, .strides = value.layout.strides},
          .saved = weight.kind != Weight::Kind::kConstant,
          .increment = weight.increment};
}

bool has_values(const WeightSource* source, const Graph& graph, const Weight& weight) {
  const TensorType& type = graph.value(weight.value).type;
  std::vector<std::byte> first(std::min(type.bytes({}), size_of(type.dtype)));
  return source && source->read(as_stored(graph, weight), 0, first);
}

// What the source lacks is saved as it would start.
void write_weights(const std::string& target, const Graph& graph,
                   const std::vector<Weight>& weights, const WeightSource& source) {
  const WeightsWriter writer(target, layout_of(graph, weights));
  for (const Weight& weight : weights) {
    const StoredWeight stored = as_stored(graph, weight);
    const DType dtype = stored.data.type.dtype;
    for_each_piece(stored.data.type.bytes({}), [&](Bytes offset, std::span<std::byte> piece) {
      if (!source.read(stored, offset, piece)) {
        initial_values(weight.initializer, 0, stored.name, dtype, offset / size_of(dtype), piece);
      }
      writer.write(stored.name, offset, piece);
    });
  }
  writer.finish();
}

void remove_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) fail("cannot remove the old '{}': {}", path.string(), error.message());
}

// Weights that were not saved with a graph are the user's own, such as a download.
void protect_foreign_weights(const fs::path& folder) {
  const bool ours = is_present(folder / kGraphFile);
  for (const char* name : {kShardIndexFile, kStateFile}) {
    if (!is_present(folder / name) || (ours && name == std::string_view(kStateFile))) continue;
    reject(
        "'{}' holds weights in {}, and this model has none to put in their place. Save it in "
        "another folder, and give those as --weights.",
        folder.string(), name);
  }
}

}  // namespace

WeightsLayout state_layout(const Model& model, const std::vector<std::string>& class_names) {
  return layout_of(model.graph, state_of(model), metadata_of_classes(class_names));
}

PendingFolder::PendingFolder(std::string folder, const Model& model, const std::string& graph_json,
                             const WeightSource* constants, const WeightsLayout* state)
    : folder_(std::move(folder)), graph_json_(graph_json) {
  const fs::path path = folder_;
  if (state) state_.emplace(path / kStateFile, *state);
  if (graph_json.empty()) return;
  graph_.emplace(path / kGraphFile,
                 WeightsLayout{.header = graph_json, .size = std::ssize(graph_json)});

  const std::vector<Weight> stored = stored_constants_of(model);
  const auto known = [&](const Weight& weight) {
    return has_values(constants, model.graph, weight);
  };
  if (stored.empty() || !std::ranges::all_of(stored, known)) return;
  constants_.emplace(path / kConstantsFile, layout_of(model.graph, stored));
  write_weights(path / kConstantsFile, model.graph, stored, *constants);
}

void PendingFolder::publish() {
  const fs::path path = folder_;
  const auto replace = [&](const char* name, std::optional<PendingWeights>& pending) {
    pending ? pending->publish() : remove_file(path / name);
  };
  if (!graph_) {
    replace(kStateFile, state_);
    return;
  }
  // Without its graph the folder is no model, so a crash in between cannot leave a wrong one.
  if (!holds_text(path / kGraphFile, graph_json_)) remove_file(path / kGraphFile);
  replace(kStateFile, state_);
  replace(kConstantsFile, constants_);
  graph_->publish();
}

void save_model_folder(const std::string& folder, const Model& model, const WeightSource* source) {
  if (folder.empty()) reject("the folder to save the model in has no name.");
  const std::vector<Weight> state = state_of(model);
  const auto is_known_parameter = [&](const Weight& weight) {
    return weight.kind == Weight::Kind::kParameter && has_values(source, model.graph, weight);
  };
  const bool has_state = std::ranges::any_of(state, is_known_parameter);
  if (!has_state) protect_foreign_weights(folder);

  const WeightsLayout layout = state_layout(model);
  PendingFolder pending(folder, model, graph_json(model), source, has_state ? &layout : nullptr);
  if (has_state) write_weights(weights_path_in(folder), model.graph, state, *source);
  pending.publish();
}

}  // namespace pipefit
