#pragma once

// What lies behind the public classes. In pipefit::v1 their names hide those of the internal ones,
// which are written with pipefit:: in front.

#include <optional>
#include <set>

#include "ir/error.h"
#include "ir/model_builder.h"
#include "launch/files/model_folder.h"
#include "launch/session/tensor_batch.h"
#include "pipefit/error.h"
#include "pipefit/graph.h"
#include "pipefit/layers.h"
#include "pipefit/trainer.h"

namespace pipefit::v1 {

struct Graph::Impl {
  OpenedModel opened;
};

// One call of a Graph's `build`.
struct Layers::Impl {
  Impl(const Model& built, ModelBuilder& with) : model(built), builder(with) {}

  const Model& model;
  ModelBuilder& builder;
  std::optional<Builder::Scope> scope;  // What has no name belongs to the latest layer.
  std::set<std::string> names;
  std::vector<std::string> calls;  // As text, to compare the two passes.
};

struct [[gnu::visibility("hidden")]] Internal {
  using Pass = Layers::Impl;

  // Returns the calls that `build` has made.
  static std::vector<std::string> build_once(const Model& model, ModelBuilder& builder,
                                             const std::function<void(Layers&)>& build);

  static const OpenedModel& model_of(const Graph& graph);

  static Size named(std::string dimension);
  static Dim dim_of(const Size& size);

  // These two throw InputError for a tensor that is empty or left from another pass.
  static std::shared_ptr<Pass> pass_of(const Tensor& x);
  static pipefit::Tensor unwrap(const Pass& pass, const Tensor& x);
  static Tensor wrap(const std::shared_ptr<Pass>& pass, pipefit::Tensor value);

  static HostTensors tensors_of(const Model& model, const Batch& batch);
};

// What `work` gives. Its errors become public ones, with `prefix` before the message.
template <class Work>
auto guarded(const Work& work, std::string_view prefix = "") {
  try {
    return work();
  } catch (const pipefit::Error& error) {
    const std::string start = prefix.empty() ? "" : fmt::format("{}: ", prefix);
    throw Error(std::string_view(error.what()).starts_with(start) ? error.what()
                                                                  : start + error.what());
  }
}

}  // namespace pipefit::v1
