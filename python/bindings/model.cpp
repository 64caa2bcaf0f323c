#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "ir/error.h"
#include "launch/files/model_folder.h"
#include "models/distillation.h"
#include "python/bindings/arrays.h"
#include "python/bindings/bindings.h"

namespace pipefit {
namespace {

std::string dtype_of(const Value& value) { return std::string(name_of(value.type.dtype)); }

struct WeightFacts {
  std::string name;
  std::vector<std::string> aliases;
  std::string dtype;
  Extents shape;
  bool trainable = false;
  bool constant = false;
};

std::vector<WeightFacts> weights_of(const Model& model) {
  std::vector<WeightFacts> all;
  all.reserve(model.weights.size());
  for (const Weight& weight : model.weights) {
    const Value& value = model.graph.value(weight.value);
    all.push_back({value.name, weight.aliases, dtype_of(value), evaluate(value.type.shape, {}),
                   weight.trainable && weight.kind == Weight::Kind::kParameter,
                   weight.kind == Weight::Kind::kConstant});
  }
  return all;
}

nb::dict inputs_of(const Model& model) {
  nb::dict dtypes;
  for (const Input& input : model.inputs) {
    const Value& value = model.graph.value(input.value);
    dtypes[value.name.c_str()] = dtype_of(value);
  }
  return dtypes;
}

// Asks Python for one weight at a time, so only the thread that holds the GIL may read.
class FetchedWeights : public WeightSource {
 public:
  explicit FetchedWeights(nb::callable fetch) : fetch_(std::move(fetch)) {}

  bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const override {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (weight.name != name_) {
      array_.reset();
      array_ = nb::cast<std::optional<Array>>(fetch_(weight.name));
      name_ = weight.name;
    }
    if (!array_) return false;
    const std::span<const std::byte> bytes = bytes_of(*array_);
    if (std::ssize(bytes) != weight.data.type.bytes({}))
      fail("the tensor for {} is not {}", weight.name, weight.data.type.text());
    std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
    return true;
  }

 private:
  nb::callable fetch_;
  mutable std::string name_;
  mutable std::optional<Array> array_;
};

}  // namespace

void bind_model(nb::module_& native) {
  nb::class_<WeightFacts>(native, "Weight")
      .def_ro("name", &WeightFacts::name)
      .def_ro("aliases", &WeightFacts::aliases)
      .def_ro("dtype", &WeightFacts::dtype)
      .def_ro("shape", &WeightFacts::shape)
      .def_ro("trainable", &WeightFacts::trainable)
      .def_ro("constant", &WeightFacts::constant);

  nb::class_<Model>(native, "Model")
      .def_ro("name", &Model::name)
      .def_ro("mixing", &Model::mixing)
      .def_prop_ro("has_outputs", [](const Model& model) { return !model.outputs.empty(); })
      .def_prop_ro("classes", [](const Model& model) { return classifier_inputs(model).classes; })
      .def_prop_ro("parameters", &Model::parameter_count)
      .def_prop_ro("inputs", inputs_of)
      .def_prop_ro("weights", weights_of, nb::rv_policy::move);

  native.def("save_folder", [](const nb::bytes& folder, const Model& model, nb::callable fetch) {
    const FetchedWeights source(std::move(fetch));
    save_model_folder(folder.c_str(), model, &source);
  });
}

}  // namespace pipefit
