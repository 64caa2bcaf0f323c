#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "launch/cli/settings.h"
#include "launch/divergence.h"
#include "launch/session/session.h"
#include "python/bindings/abandon.h"
#include "python/bindings/arrays.h"
#include "python/bindings/bindings.h"

namespace pipefit {
namespace {

using Arrays = std::map<std::string, Array>;
using Words = std::vector<std::string>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

DType dtype_of(const std::string& name, const Array& array) {
  if (array.dtype() == nb::dtype<float>()) return DType::kFloat32;
  if (array.dtype() == nb::dtype<double>()) return DType::kFloat64;
  if (array.dtype() == nb::dtype<int64_t>()) return DType::kInt64;
  if (array.dtype() == nb::dtype<bool>()) return DType::kBool;
  reject("{} is not float32, float64, int64 or bool.", name);
}

HostTensors tensors_of(const Arrays& arrays) {
  HostTensors tensors;
  for (const auto& [name, array] : arrays) {
    tensors[name] = {dtype_of(name, array),
                     {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                     bytes_of(array)};
  }
  return tensors;
}

// `source` is a Model, or the bytes that name a built-in or a folder. The result needs no GIL.
std::function<OpenedModel()> opener_of(nb::handle source) {
  if (nb::isinstance<Model>(source))
    return [model = nb::cast<const Model&>(source)] { return OpenedModel{model}; };
  return [name = std::string(nb::cast<nb::bytes>(source).c_str())] { return open_model(name); };
}

std::pair<nb::bytes, std::string> texts_of(const PrintedPlan& plan) {
  return {nb::bytes(plan.text.data(), plan.text.size()), plan.json};
}

auto plan(nb::handle source, const Words& flags) {
  const auto result = std::make_shared<PrintedPlan>();
  run_or_abandon([result, open = opener_of(source), options = parse_job_flags(flags)](auto&) {
    *result = plan_job(open(), options);
  });
  return texts_of(*result);
}

std::shared_ptr<Session> start(nb::handle source, const Words& flags, const nb::bytes& weights,
                               const nb::bytes& out, int64_t steps, std::set<std::string> given) {
  RunOptions run;
  SessionOptions options{parse_job_flags(flags, &run), run.saving, steps, std::move(given)};
  options.saving.out = out.c_str();
  options.job.weights = weights.c_str();
  const auto result = std::make_shared<std::shared_ptr<Session>>();
  run_or_abandon([result, open = opener_of(source), options](const std::atomic<bool>& abandoned) {
    *result = std::make_shared<Session>(open(), options, abandoned);
  });
  return *result;
}

using Gradients = std::map<size_t, WritableArray>;

HostLoss host_loss(double loss, const Gradients& gradients) {
  HostLoss given{loss};
  for (const auto& [place, array] : gradients) given.gradients[place] = bytes_of(array);
  return given;
}

// The caller keeps the arrays that `empty` makes.
void forward(Session& session, Trainer::Occasion occasion, const Arrays& arrays,
             const nb::callable& empty) {
  const nb::gil_scoped_release released;
  session.forward(occasion, tensors_of(arrays), [&](DType dtype, const Extents& shape) {
    const nb::gil_scoped_acquire acquired;
    return bytes_of(nb::cast<WritableArray>(empty(std::string(name_of(dtype)), shape)));
  });
}

std::pair<double, double> pair_of(const StepResult& result) {
  return {result.loss, result.gradient_norm};
}

nb::bytes save(Session& session, double rate) {
  std::string path;
  {
    const nb::gil_scoped_release released;
    path = session.save(rate);
  }
  return nb::bytes(path.c_str());
}

nb::dict result_dict(const Session& session, const EvaluationTotals& totals) {
  const EvaluationResult result = result_of(session.model().evaluation, totals);
  nb::dict fields;
  fields["loss"] = result.loss;
  if (result.accuracy) fields["accuracy"] = *result.accuracy;
  fields["examples"] = result.examples;
  return fields;
}

}  // namespace

void bind_session(nb::module_& native) {
  native.def("join_others_at_exit", Processes::join_at_exit);
  native.def("plan", plan);
  native.def("start", start);

  nb::enum_<Trainer::Occasion>(native, "Occasion")
      .value("STEP", Trainer::Occasion::kStep)
      .value("TRIAL", Trainer::Occasion::kTrial)
      .value("EVALUATION", Trainer::Occasion::kEvaluation);
  nb::class_<EvaluationTotals>(native, "Totals").def(nb::init<>());

  nb::class_<Session>(native, "Session")
      .def_prop_ro("model", &Session::model)
      .def_prop_ro("plan", [](const Session& session) { return texts_of(session.plan()); })
      .def_prop_ro(
          "note",
          [](const Session& session) { return nb::bytes(with_keywords(session.note()).c_str()); })
      .def_prop_ro("processes", &Session::processes)
      .def_prop_ro("is_resumed", &Session::is_resumed)
      .def_prop_ro("rank", &Session::rank)
      .def_prop_ro("steps_taken", &Session::steps_taken)
      .def_prop_ro("lr", [](const Session& session) { return session.job().learning_rate.peak; })
      .def_prop_ro("own_model", &Session::own_model)
      .def_prop_ro("batch", [](const Session& session) { return session.job().batch; })
      .def_prop_ro("norm_group",
                   [](const Session& session) {
                     return session.model().has_norm_groups()
                                ? std::optional(session.job().norm_group)
                                : std::nullopt;
                   })
      .def(
          "step",
          [](Session& session, const Arrays& arrays, double rate, double loss,
             const Gradients& gradients) {
            const StepResult result =
                session.step(tensors_of(arrays), rate, host_loss(loss, gradients));
            return std::pair(pair_of(result),
                             result.is_finite() ? "" : skip_warning(session.steps_taken(), result));
          },
          WithoutGil())
      .def(
          "trial",
          [](Session& session, const Arrays& arrays, double loss, const Gradients& gradients) {
            return pair_of(session.trial(tensors_of(arrays), host_loss(loss, gradients)));
          },
          WithoutGil())
      .def(
          "evaluate",
          [](Session& session, const Arrays& arrays, EvaluationTotals& totals) {
            totals += session.evaluate(tensors_of(arrays), check_signals);
          },
          WithoutGil())
      .def("forward", forward)
      .def("result", result_dict)
      .def("refuse", &Session::refuse, WithoutGil())
      .def(
          "write_weight",
          [](Session& session, const std::string& name, const std::optional<Array>& array) {
            session.write_weight(name, array ? bytes_of(*array) : std::span<const std::byte>());
          },
          nb::arg("name"), nb::arg("array").none(), WithoutGil())
      .def(
          "read_weight",
          [](Session& session, const std::string& name, const WritableArray& out) {
            session.read_weight(name, bytes_of(out));
          },
          WithoutGil())
      .def(
          "read_gradient",
          [](Session& session, const std::string& name, const WritableArray& out) {
            return session.read_gradient(name, bytes_of(out));
          },
          WithoutGil())
      .def("save", save)
      .def(
          "finish", [](Session& session, double rate) { session.finish(rate); }, WithoutGil())
      .def("agreed", &Session::agreed, WithoutGil())
      .def("first_signal", &Session::first_signal, WithoutGil())
      .def("close", &Session::close, WithoutGil());
}

}  // namespace pipefit
