#include <fmt/ranges.h>

#include <algorithm>

#include "api/internal.h"
#include "ir/text.h"
#include "launch/cli/settings.h"
#include "launch/divergence.h"
#include "launch/output.h"
#include "launch/session/session.h"

namespace pipefit::v1 {
namespace {

SessionOptions session_options(const Flags& flags) {
  RunOptions run;
  SessionOptions options{parse_job_flags(flags, &run), run.saving, run.steps.value_or(0)};
  if (options.job.distillation) reject("only the command and Python can distil.");
  if (!options.job.save.empty()) reject("only plan() takes --save. A Trainer takes --plan.");
  if (options.job.job.learning_rate.decay != LearningRate::Decay::kConstant && !run.steps)
    reject("this --lr-schedule needs --steps, after which the rate is 0.");
  return options;
}

Plan plan_of(const PrintedPlan& plan) { return {plan.fits, plan.text, plan.json}; }

// Whether that shape has that many elements. The product may overflow.
bool holds(const Extents& shape, int64_t elements) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size <= 0; }))
    return elements == 0 && std::ranges::min(shape) == 0;
  for (const int64_t size : shape) {
    if (elements % size != 0) return false;
    elements /= size;
  }
  return elements == 1;
}

}  // namespace

Values::Values(std::span<const float> numbers, std::vector<int64_t> shape)
    : bytes_(std::as_bytes(numbers)), shape_(std::move(shape)) {}

Values::Values(std::span<const int64_t> ids, std::vector<int64_t> shape)
    : bytes_(std::as_bytes(ids)), shape_(std::move(shape)), has_ids_(true) {}

// Moving a vector leaves its elements where they are.
Values::Values(std::vector<float>&& numbers, std::vector<int64_t> shape)
    : Values(std::span(numbers), std::move(shape)) {
  kept_ = std::make_shared<const std::vector<float>>(std::move(numbers));
}

Values::Values(std::vector<int64_t>&& ids, std::vector<int64_t> shape)
    : Values(std::span(ids), std::move(shape)) {
  kept_ = std::make_shared<const std::vector<int64_t>>(std::move(ids));
}

HostTensors Internal::tensors_of(const Model& model, const Batch& batch) {
  std::vector<std::string> inputs;
  inputs.reserve(model.inputs.size());
  for (const Input& input : model.inputs) inputs.push_back(model.graph.value(input.value).name);
  HostTensors tensors;
  for (const auto& [name, values] : batch) {
    if (std::ranges::count(inputs, name) == 0)
      reject("the model has no input '{}'. {}", name, suggestion(name, inputs));
    const DType dtype = values.has_ids_ ? DType::kInt64 : DType::kFloat32;
    const int64_t elements = std::ssize(values.bytes_) / size_of(dtype);
    if (!holds(values.shape_, elements))
      reject("{} has {}, but its shape is {}.", name, counted(elements, "element"), values.shape_);
    tensors[name] = {dtype, values.shape_, values.bytes_};
  }
  return tensors;
}

Plan plan(const Graph& graph, const Flags& flags) {
  return guarded([&] {
    RunOptions unused;
    return plan_of(plan_job(Internal::model_of(graph), parse_job_flags(flags, &unused)));
  });
}

struct Trainer::Impl {
  Impl(const OpenedModel& model, const SessionOptions& options)
      : session(model, options, cancelled), has_folder(!options.saving.out.empty()) {}

  double rate() const { return session.job().learning_rate.peak; }

  void warn(std::string_view text) const {
    if (session.rank() == 0) print_note(text);
  }

  // A fault is thrown on every rank, so that they stay in step.
  HostTensors tensors_of(const Batch& batch) {
    try {
      return Internal::tensors_of(session.model(), batch);
    } catch (const InputError& error) {
      session.refuse(error.what());
      throw;
    }
  }

  std::atomic<bool> cancelled = false;
  Session session;
  bool has_folder;
};

Trainer::Trainer(const Graph& graph, const Flags& flags) {
  guarded([&] {
    // First, so that other ranks are not left waiting if this one fails alone.
    Processes::launched();
    const OpenedModel& opened = Internal::model_of(graph);
    if (!opened.model.outputs.empty())
      reject("{} has its loss in Python, so C++ can only plan it.", opened.model.name);
    impl_ = std::make_unique<Impl>(opened, session_options(flags));
  });
  if (!impl_->session.plan().fits) throw DoesNotFit(impl_->session.plan().text);
  impl_->warn(impl_->session.note());
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Trainer::Impl& Trainer::impl() const {
  if (!impl_) throw Error("this Trainer was moved from.");
  return *impl_;
}

Plan Trainer::plan() const { return plan_of(impl().session.plan()); }
int Trainer::rank() const { return impl().session.rank(); }
int64_t Trainer::steps_taken() const { return impl().session.steps_taken(); }

double Trainer::step(const Batch& batch) {
  Impl& own = impl();
  const StepResult result =
      guarded([&] { return own.session.step(own.tensors_of(batch), own.rate()); });
  if (!result.is_finite())
    own.warn(fmt::format("warning: {}\n", skip_warning(steps_taken(), result)));
  return result.loss;
}

Evaluation Trainer::evaluate(const Batch& batch) {
  Impl& own = impl();
  const EvaluationResult result = guarded([&] {
    return result_of(own.session.model().evaluation,
                     own.session.evaluate(own.tensors_of(batch), [] {}));
  });
  return {result.loss, result.accuracy, result.examples};
}

std::vector<float> Trainer::weight(const std::string& name) {
  Session& session = impl().session;
  return guarded([&] {
    std::vector<std::string> names;
    for (const Weight& weight : session.model().weights) {
      const Value& value = session.model().graph.value(weight.value);
      names.push_back(value.name);
      if (value.name != name && std::ranges::count(weight.aliases, name) == 0) continue;
      if (value.type.dtype != DType::kFloat32)
        reject("{} is {}, not float32.", name, name_of(value.type.dtype));
      std::vector<float> values(element_count(value.type.shape).constant());
      session.read_weight(value.name, std::as_writable_bytes(std::span(values)));
      return values;
    }
    reject("there is no weight '{}'. {}", name, suggestion(name, names));
  });
}

std::string Trainer::save() {
  return guarded([&] { return impl().session.save(impl().rate()); });
}

void Trainer::close() {
  Impl& own = impl();
  if (own.has_folder) guarded([&] { own.session.finish(own.rate()); });
  own.has_folder = false;
  own.session.close();
}

}  // namespace pipefit::v1
