#include "api/internal.h"
#include "ir/file/graph_file.h"
#include "ir/loss.h"

namespace pipefit::v1 {

void Internal::build_once(const Model& model, ModelBuilder& builder,
                          const std::function<void(Layers&)>& build) {
  Layers layers(std::make_shared<Pass>(model, builder));
  build(layers);
}

const OpenedModel& Internal::model_of(const Graph& graph) {
  if (!graph.impl_) reject("this Graph was moved from.");
  return graph.impl_->opened;
}

Graph::Graph(const std::string& name, const std::function<void(Layers&)>& build) {
  impl_ = guarded([&] {
    Model model{.name = name};
    ModelBuilder builder(model, DType::kFloat32);
    Internal::build_once(model, builder, build);
    if (model.loss.empty())
      reject("{} has no loss. Call cross_entropy() or squared_error().", name);
    builder.begin_evaluation();
    Internal::build_once(model, builder, build);
    model.mixing = find_mixing(model);
    // The reader has every check of a model that comes from outside.
    return std::make_shared<const Impl>(Impl{{parse_graph(graph_json(model), name)}});
  });
}

Graph::Graph(const std::string& model)
    : impl_(guarded([&] { return std::make_shared<const Impl>(Impl{open_model(model)}); })) {}

}  // namespace pipefit::v1
