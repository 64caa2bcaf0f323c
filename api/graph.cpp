#include <algorithm>

#include "api/internal.h"
#include "ir/file/graph_file.h"
#include "ir/loss.h"

namespace pipefit::v1 {
namespace {

void require_alike(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  if (first == second) return;
  const auto [was, is] = std::ranges::mismatch(first, second);
  reject("a Graph's function must do the same in both calls, but had {} and then {}.",
         was == first.end() ? "no more" : *was, is == second.end() ? "no more" : *is);
}

}  // namespace

std::vector<std::string> Internal::build_once(const Model& model, ModelBuilder& builder,
                                              const std::function<void(Layers&)>& build) {
  Layers layers(std::make_shared<Pass>(model, builder));
  build(layers);
  return std::move(layers.impl_->calls);
}

const OpenedModel& Internal::model_of(const Graph& graph) {
  if (!graph.impl_) reject("this Graph was moved from.");
  return graph.impl_->opened;
}

Graph::Graph(const std::string& name, const std::function<void(Layers&)>& build) {
  impl_ = guarded([&] {
    if (!build) reject("{} has no function to build it.", name);
    Model model{.name = name};
    ModelBuilder builder(model, DType::kFloat32);
    const std::vector<std::string> first = Internal::build_once(model, builder, build);
    if (model.loss.empty())
      reject("{} has no loss. Call cross_entropy() or squared_error().", name);
    builder.begin_evaluation();
    require_alike(first, Internal::build_once(model, builder, build));
    model.mixing = find_mixing(model);
    // The reader has every check of a model that comes from outside.
    return std::make_shared<const Impl>(Impl{{parse_graph(graph_json(model), name)}});
  });
}

Graph::Graph(const std::string& model)
    : impl_(guarded([&] { return std::make_shared<const Impl>(Impl{open_model(model)}); })) {}

}  // namespace pipefit::v1
