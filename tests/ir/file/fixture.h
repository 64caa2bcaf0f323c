#pragma once

#include <fstream>
#include <sstream>
#include <string>

#include "ir/model.h"
#include "kernels/interpreter.h"
#include "kernels/reference/kernels.h"

namespace pipefit {

// A file of version 1. It must load for ever, so it must not change.
inline std::string first_version() {
  std::ostringstream text;
  text << std::ifstream(PIPEFIT_FIRST_GRAPH).rdbuf();
  return text.str();
}

// Runs a model from its first weights, on inputs whose element i is i % 3.
inline std::vector<HostTensor> run_model(const Model& model, const std::vector<ValueId>& results,
                                         const Bindings& sizes) {
  const Graph& graph = model.graph;
  Sources sources;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Value& value = graph.value(id);
    if (value.producer != kNone) continue;
    HostTensor tensor(value.type.dtype, evaluate(value.type.shape, sizes));
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(i % 3));
    sources.emplace(id, std::move(tensor));
  }
  for (const Weight& weight : model.weights) {
    if (weight.initializer.kind == Initializer::Kind::kStored) continue;
    const Value& value = graph.value(weight.value);
    initial_values(weight.initializer, 0, value.name, value.type.dtype, 0,
                   sources.at(weight.value).bytes());
  }
  return interpret(graph, sources, results, reference_kernels(), sizes);
}

}  // namespace pipefit
