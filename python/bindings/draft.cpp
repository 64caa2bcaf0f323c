// What the exporter builds a Model with. Ops are called by name, so a new op needs nothing here.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "ir/batch_flow.h"
#include "ir/error.h"
#include "ir/loss.h"
#include "python/bindings/bindings.h"

namespace pipefit {
namespace {

// In Python a fixed size is an int, and only one that varies is a Dim.
nb::object to_python(const Dim& size) {
  return size.is_constant() ? nb::int_(size.constant()) : nb::cast(size);
}

nb::tuple to_python(const Shape& shape) {
  nb::list sizes;
  for (const Dim& size : shape) sizes.append(to_python(size));
  return nb::tuple(sizes);
}

Dim to_dim(nb::handle size) {
  return nb::isinstance<Dim>(size) ? nb::cast<Dim>(size) : Dim(nb::cast<int64_t>(nb::int_(size)));
}

Shape to_shape(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(to_dim(size));
  return shape;
}

DType to_dtype(std::string_view name) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt64, DType::kBool}) {
    if (name_of(dtype) == name) return dtype;
  }
  reject("there is no type '{}'", name);
}

Attributes::Value to_attribute(nb::handle value) {
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return to_dtype(nb::cast<std::string_view>(value));
  if (nb::isinstance<nb::sequence>(value)) return to_shape(value);
  return Shape{to_dim(value)};
}

void bind_dim(nb::module_& module) {
  nb::class_<Dim> dim(module, "Dim");
  const auto arithmetic = [&](const char* name, const char* reflected,
                              Dim (*apply)(const Dim&, const Dim&)) {
    dim.def(name, [apply](const Dim& a, nb::handle b) { return to_python(apply(a, to_dim(b))); });
    dim.def(reflected,
            [apply](const Dim& b, nb::handle a) { return to_python(apply(to_dim(a), b)); });
  };
  arithmetic("__add__", "__radd__", [](const Dim& a, const Dim& b) { return a + b; });
  arithmetic("__sub__", "__rsub__", [](const Dim& a, const Dim& b) { return a - b; });
  arithmetic("__mul__", "__rmul__", [](const Dim& a, const Dim& b) { return a * b; });
  arithmetic("__floordiv__", "__rfloordiv__",
             [](const Dim& a, const Dim& b) { return floor_div(a, b); });
  dim.def(nb::new_(&Dim::symbol))
      .def(
          "__eq__",
          [](const Dim& a, nb::handle b) { return nb::isinstance<Dim>(b) && a == to_dim(b); },
          nb::arg().none())
      .def("__hash__", [](const Dim& size) { return nb::hash(nb::cast(size.text())); })
      .def("__repr__", &Dim::text)
      .def("depends_on", &Dim::depends_on)
      .def("evaluate", &Dim::evaluate);
  module.def("minimum",
             [](nb::handle a, nb::handle b) { return to_python(min_of(to_dim(a), to_dim(b))); });
  module.attr("BATCH") = kBatch;
  module.attr("NORM_GROUP") = kNormGroup;
}

struct Draft {
  std::shared_ptr<Model> model = std::make_shared<Model>();
  Builder builder{model->graph};
  BatchFlow flow{model->graph};

  ValueId source(Role role, std::string name, std::string_view dtype, nb::handle shape) {
    return builder.source(role, std::move(name), {to_dtype(dtype), to_shape(shape)}).id();
  }

  std::vector<ValueId> apply(std::string_view op, const std::vector<ValueId>& inputs,
                             const nb::dict& given, std::string path) {
    Attributes attributes;
    for (const auto [name, value] : given) {
      attributes.set(nb::cast<std::string>(name), to_attribute(value));
    }
    const Builder::Scope scope(builder, {std::move(path)});
    std::vector<ValueId> outputs;
    for (const Tensor& output : builder.apply(op, builder.tensors(inputs), attributes)) {
      outputs.push_back(output.id());
    }
    return outputs;
  }

  std::vector<LossTerm> terms_of(ValueId loss, const std::vector<ValueId>& untrained) {
    std::vector<Weight> weights;
    weights.reserve(untrained.size());
    for (const ValueId value : untrained) weights.push_back({.value = value, .trainable = false});
    const Builder::Scope scope(builder, {"loss"});
    return split_loss(builder, builder.tensor(loss), weights).terms;
  }
};

void bind_enums(nb::module_& module) {
  nb::enum_<Condition::Kind>(module, "Condition")
      .value("ZERO", Condition::Kind::kZero)
      .value("NOT_ZERO", Condition::Kind::kNotZero)
      .value("NOT_NEGATIVE", Condition::Kind::kNotNegative);
  nb::enum_<Input::Fallback>(module, "Fallback")
      .value("NOTHING", Input::Fallback::kNothing)
      .value("MASK", Input::Fallback::kMask)
      .value("SAME_TOKENS", Input::Fallback::kSameTokens);
  nb::enum_<Weight::Kind>(module, "Kind")
      .value("PARAMETER", Weight::Kind::kParameter)
      .value("BUFFER", Weight::Kind::kBuffer)
      .value("CONSTANT", Weight::Kind::kConstant);
}

Initializer initializer_of(const std::optional<nb::bytes>& given) {
  if (!given) return {Initializer::Kind::kStored};
  const auto* first = static_cast<const std::byte*>(given->data());
  return {.kind = Initializer::Kind::kGiven,
          .given = std::make_shared<const std::vector<std::byte>>(first, first + given->size())};
}

void bind_graph(nb::class_<Draft>& draft) {
  draft
      .def("input",
           [](Draft& d, std::string name, std::string_view dtype, nb::handle shape) {
             return d.source(Role::kInput, std::move(name), dtype, shape);
           })
      .def("weight",
           [](Draft& d, std::string name, std::string_view dtype, nb::handle shape) {
             return d.source(Role::kWeight, std::move(name), dtype, shape);
           })
      .def("apply", &Draft::apply)
      .def("random_state", [](Draft& d) { return d.builder.random_state().id(); })
      .def("new_random_stream", [](const Draft& d) { return d.builder.new_random_stream(); })
      .def("type_of",
           [](const Draft& d, ValueId id) {
             const TensorType& type = d.model->graph.value(id).type;
             return std::pair(name_of(type.dtype), to_python(type.shape));
           })
      .def("layout_of",
           [](const Draft& d, ValueId id) {
             const Layout& layout = d.model->graph.value(id).layout;
             return std::tuple(layout.storage, to_python(layout.offset), to_python(layout.strides));
           })
      .def("examples_in", [](Draft& d, ValueId id) -> nb::object {
        const std::optional<ExampleAxis> at = d.flow.examples_in(id);
        if (!at) return nb::none();
        return nb::make_tuple(at->axis, to_python(at->outer), to_python(at->inner));
      });
}

void bind_declarations(nb::class_<Draft>& draft) {
  using namespace nb::literals;
  draft
      .def("declare_dimension",
           [](Draft& d, std::string name, int64_t default_size, int64_t largest) {
             d.model->dimensions.push_back({std::move(name), default_size, largest});
           })
      .def("declare_condition",
           [](Draft& d, Condition::Kind kind, nb::handle size, std::string origin) {
             d.model->conditions.push_back({kind, to_dim(size), std::move(origin)});
           })
      .def(
          "declare_input",
          [](Draft& d, ValueId value, int64_t classes, std::optional<int64_t> ignored,
             int64_t padding, Input::Fallback fallback, std::string source) {
            d.model->inputs.push_back(
                {value, classes, ignored, padding, fallback, std::move(source)});
          },
          "value"_a, "classes"_a, "ignored"_a.none(), "padding"_a, "fallback"_a, "source"_a)
      .def(
          "declare_weight",
          [](Draft& d, ValueId value, const std::optional<nb::bytes>& given, bool trainable,
             std::vector<std::string> aliases, Weight::Kind kind, int64_t increment) {
            d.model->weights.push_back(
                {value, initializer_of(given), trainable, std::move(aliases), kind, increment});
          },
          "value"_a, "given"_a.none(), "trainable"_a, "aliases"_a, "kind"_a, "increment"_a)
      .def("declare_average",
           [](Draft& d, ValueId weight, ValueId sum, double momentum) {
             d.model->averages.push_back({weight, sum, momentum});
           })
      .def("declare_loss",
           [](Draft& d, ValueId loss, const std::vector<ValueId>& untrained) {
             d.model->loss = d.terms_of(loss, untrained);
           })
      .def("declare_evaluation",
           [](Draft& d, ValueId loss, const std::vector<ValueId>& untrained) {
             d.model->evaluation.loss = d.terms_of(loss, untrained);
           })
      .def("declare_outputs",
           [](Draft& d, std::vector<ValueId> outputs, bool training) {
             (training ? d.model->outputs : d.model->evaluation.outputs) = std::move(outputs);
           })
      .def("declare_logits",
           [](Draft& d, ValueId logits, ValueId targets) {
             d.model->evaluation.logits = logits;
             d.model->evaluation.targets = targets;
           })
      .def("finish", [](Draft& d, std::string name) {
        d.model->name = std::move(name);
        d.model->mixing = find_mixing(*d.model);
        return d.model;
      });
}

}  // namespace

void bind_draft(nb::module_& native) {
  nb::module_ module = native.def_submodule("draft");
  bind_dim(module);
  bind_enums(module);
  nb::class_<Draft> draft(module, "Draft");
  draft.def(nb::init<>());
  bind_graph(draft);
  bind_declarations(draft);
}

}  // namespace pipefit
