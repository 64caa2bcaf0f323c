#include "ir/file/graph_file.h"
#include "ir/file/reading.h"
#include "ir/loss.h"

namespace pipefit {
namespace {

using json::Field;

// This comes first, because all else may differ in another version.
void check_version(const Field& file) {
  const std::optional<Field> format = file.find("format");
  if (!format || !format->is_text() || format->text() != words::kFormat) {
    file.refuse(
        fmt::format("it is not a model's graph: its \"format\" must be \"{}\". "
                    "pipefit.capture(...).save(folder) writes one.",
                    words::kFormat));
  }
  const int64_t version = file["version"].integer(1);
  if (version > kGraphFileVersion) {
    file.refuse(fmt::format(
        "it is of version {}, but this pipefit reads up to version {}. It needs a newer pipefit.",
        version, kGraphFileVersion));
  }
}

Model read_model(const Field& file) {
  check_version(file);
  file.allow_only({"format", "version", "name", "mixing", "dimensions", "conditions", "inputs",
                   "weights", "training", "evaluation"});
  Model model{.name = file["name"].text(), .dimensions = reading::read_dimensions(file)};
  reading::Reader reader{model, reading::Sizes(model.dimensions)};
  reading::read_conditions(file, reader);
  reading::read_inputs(file, reader);
  reading::read_weights(file, reader);
  reading::read_training(file["training"], reader);
  reading::read_evaluation(file["evaluation"], reader);

  // The file may know of mixing that its nodes do not show, but it cannot talk any away.
  if (const std::optional<Field> mixing = file.find("mixing")) model.mixing = mixing->text();
  if (model.mixing.empty()) model.mixing = find_mixing(model);
  return model;
}

}  // namespace

Model parse_graph(std::string_view text, std::string_view file_name) {
  try {
    return read_model(json::Document(text).root());
  } catch (const Error& error) {
    reject("{}: {}", file_name, error.what());
  }
}

}  // namespace pipefit
