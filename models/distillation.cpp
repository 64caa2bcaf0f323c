#include "models/distillation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/autodiff.h"
#include "ir/error.h"
#include "ir/loss.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "ir/optimizer.h"
#include "ir/results.h"
#include "ir/size_space.h"
#include "ir/text.h"
#include "models/replay.h"

namespace pipefit {
namespace {

constexpr int64_t kMostUnrolledNodes = 500'000;

// One step of plain SGD on a batch of a fixed size, as a graph to make copies of.
struct InnerStep {
  InnerStep(const Model& classifier, const Bindings& sizes) {
    Builder builder(graph);
    Replay forward(classifier.graph, builder, sizes);
    const auto declare = [&](ValueId id) {
      const Value& value = classifier.graph.value(id);
      const Extents shape = evaluate(value.type.shape, sizes);
      const Tensor source =
          builder.source(value.role, value.name, {value.type.dtype, {shape.begin(), shape.end()}});
      forward.bind(id, source);
      return source;
    };
    const ClassifierInputs inputs = classifier_inputs(classifier);
    images = declare(inputs.images).id();
    labels = declare(inputs.labels).id();
    forward.bind_random_state(builder.random_state());
    for (const Weight& weight : classifier.weights) before.push_back(declare(weight.value).id());
    trained = averaged = before;
    descend(classifier, builder, loss_of(classifier, forward));

    averaged = trained;
    for (const RunningAverage& average : classifier.averages) {
      const auto place = std::ranges::find(classifier.weights, average.weight, &Weight::value) -
                         classifier.weights.begin();
      const Tensor old = builder.tensor(before[place]);
      const Tensor sum = reshape(cast(forward.run({average.sum})[0], old.dtype()), old.shape());
      const Tensor examples = constant_like(old, static_cast<double>(sizes.at(kBatch)));
      averaged[place] = apply_average(old, sum, examples, average.momentum).id();
    }
  }

  Graph graph;
  ValueId images = kNone, labels = kNone, rate = kNone;
  // For each of the classifier's weights. Only the last updates the running averages too.
  std::vector<ValueId> before, trained, averaged;

 private:
  static Tensor loss_of(const Model& classifier, Replay& forward) {
    Tensor loss;
    for (const LossTerm& term : classifier.loss) {
      const Tensor sum = forward.run({term.sum})[0];
      const Tensor count = term.count == kNone ? Tensor() : forward.run({term.count})[0];
      const Tensor part = sum * share_of(sum.builder(), sum.dtype(), term,
                                         count ? cast(count, sum.dtype()) : count);
      loss = loss ? loss + cast(part, loss.dtype()) : part;
    }
    return loss;
  }

  void descend(const Model& classifier, Builder& builder, Tensor loss) {
    std::vector<size_t> places;
    Tensors leaves;
    for (size_t place = 0; place < before.size(); ++place) {
      if (!classifier.weights[place].trainable) continue;
      places.push_back(place);
      leaves.push_back(builder.tensor(before[place]));
    }
    const Tensors slopes = gradients(loss, leaves);
    const Tensor step_size = builder.source(Role::kInput, "rate", loss.value().type);
    rate = step_size.id();
    const Builder::Scope scope = builder.layer("update");
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (!slopes[i]) continue;
      trained[places[i]] = (leaves[i] - slopes[i] * cast(step_size, slopes[i].dtype())).id();
    }
  }
};

class Unroller {
 public:
  Unroller(const Model& classifier, const Distillation& settings, const Bindings& dims)
      : classifier_(classifier),
        settings_(settings),
        inputs_(classifier_inputs(classifier)),
        step_(classifier, sizes_of_step(dims)) {
    const int64_t updates = checked_multiply(settings.steps, settings.epochs);
    if (const int64_t most = kMostUnrolledNodes / step_.graph.node_count(); updates > most) {
      reject("--inner-steps times --inner-epochs is {}, but for {} it can be at most {}.",
             format_count(updates), classifier.name, format_count(most));
    }
  }

  Model unroll() && {
    declare_inputs();
    declare_distilled();
    for (const Weight& weight : classifier_.weights) kept_.push_back(keep(weight));

    model_.loss = classifier_.loss;
    Replay real = on_real_batch(train(step_.trained), training_results(classifier_));
    for (LossTerm& term : model_.loss) rename(real, {&term.sum, &term.count});

    Evaluation& evaluation = model_.evaluation = classifier_.evaluation;
    if (!evaluation.exists()) return std::move(model_);
    Replay test = on_real_batch(train(step_.averaged), evaluation_results(classifier_));
    for (LossTerm& term : evaluation.loss) rename(test, {&term.sum, &term.count});
    rename(test, {&evaluation.logits, &evaluation.targets});
    return std::move(model_);
  }

 private:
  int64_t images_in_step() const {
    return checked_multiply(inputs_.classes, settings_.images_per_class);
  }

  Bindings sizes_of_step(Bindings sizes) const {
    sizes[kBatch] = sizes[kNormGroup] = images_in_step();
    for (const Condition& condition : classifier_.conditions) {
      if (holds(condition, sizes)) continue;
      reject("{} cannot take the {} of an inner step as a batch: {} does not allow it.",
             classifier_.name, counted(images_in_step(), "image"),
             condition.origin.empty() ? "its code" : condition.origin);
    }
    return sizes;
  }

  static void rename(Replay& replay, std::initializer_list<ValueId*> ids) {
    for (ValueId* id : ids) *id = *id == kNone ? kNone : replay.run({*id})[0].id();
  }

  Tensor add_weight(const std::string& name, const TensorType& type, Weight about) {
    const Tensor tensor = builder_.source(Role::kWeight, name, type);
    about.value = tensor.id();
    model_.weights.push_back(std::move(about));
    return tensor;
  }

  void declare_inputs() {
    model_.name = fmt::format(
        "{}, distilled in {} x {} steps of {} from {} weights", classifier_.name, settings_.steps,
        settings_.epochs, counted(images_in_step(), "image"), settings_.fresh ? "fresh" : "fixed");
    model_.dimensions = classifier_.dimensions;
    model_.conditions = classifier_.conditions;
    model_.mixing = classifier_.mixing;
    model_.inputs = classifier_.inputs;
    for (Input& input : model_.inputs) {
      const Value& value = classifier_.graph.value(input.value);
      input.value = builder_.source(Role::kInput, value.name, value.type).id();
    }
  }

  void declare_distilled() {
    for (int64_t step = 0; step < settings_.steps; ++step) {
      images_.push_back(add_weight(distilled_images_name(step),
                                   step_.graph.value(step_.images).type,
                                   {.initializer = Initializer::normal(1)}));
    }
    const double raw = settings_.first_rate + std::log(-std::expm1(-settings_.first_rate));
    for (int64_t update = 0; update < settings_.steps * settings_.epochs; ++update) {
      rates_.push_back(add_weight(distilled_rate_name(update), step_.graph.value(step_.rate).type,
                                  {.initializer = Initializer::constant(raw)}));
    }
  }

  bool is_drawn(const Weight& weight) const {
    return settings_.fresh && weight.trainable &&
           weight.initializer.kind != Initializer::Kind::kConstant;
  }

  // "None" for one whose initializer is all that is needed.
  Tensor keep(Weight weight) {
    const Initializer::Kind kind = weight.initializer.kind;
    if (is_drawn(weight) &&
        (kind == Initializer::Kind::kNormal || kind == Initializer::Kind::kUniform))
      return {};
    const Value& value = classifier_.graph.value(weight.value);
    weight.trainable = false;
    weight.increment = 0;
    return add_weight(value.name, value.type, std::move(weight));
  }

  // The synthetic batch is the same in every micro-batch, so its draws must not depend on which.
  Tensor shared_random_state() {
    return concat(
        {slice(builder_.random_state(), 0, 0, 2), fill(builder_, {DType::kInt64, {1}}, 0)}, 0);
  }

  // Between 0 and 1, and never either.
  Tensor uniform(const TensorType& type) {
    Attributes draw;
    draw.set_real("rate", 0.5)
        .set_dim("uniform", 1)
        .set_dim("stream", builder_.new_random_stream());
    draw.set_dim("examples", 0).set_dim("inner", element_count(type.shape));
    return builder_.apply_one("dropout", {fill(builder_, type, 1), builder_.random_state()}, draw);
  }

  Tensor normal(const TensorType& type) {
    const Tensor radius = sqrt(log(uniform(type)) * -2.0);
    return radius * builder_.apply_one("cos", {uniform(type) * (2 * std::numbers::pi)});
  }

  // How a stored tensor was drawn is not known, so its own mean and spread stand for that.
  Tensor draw(const Weight& weight, Tensor stored) {
    const Value& value = classifier_.graph.value(weight.value);
    const Builder::Scope scope(builder_, {"start." + value.name});
    const auto [kind, size, given] = weight.initializer;
    if (kind == Initializer::Kind::kUniform) return scale(uniform(value.type), 2 * size, -size);
    if (kind == Initializer::Kind::kNormal) return normal(value.type) * size;
    const double share = 1 / std::max<double>(1, element_count(value.type.shape).constant());
    const Tensor mean = sum_all(stored) * share;
    const Tensor spread = sqrt(sum_squares(stored - mean) * share);
    return normal(value.type) * spread + mean;
  }

  // The classifier's weights at the end. `results` are those of one step.
  Tensors train(const std::vector<ValueId>& results) {
    Tensors weights = kept_;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (is_drawn(classifier_.weights[i])) weights[i] = draw(classifier_.weights[i], kept_[i]);
    }
    const Tensor state = shared_random_state();
    const Tensor labels = reshape(
        broadcast(iota(builder_, inputs_.classes), {settings_.images_per_class, inputs_.classes}),
        {images_in_step()});
    for (size_t update = 0; update < rates_.size(); ++update) {
      const Builder::Scope scope(builder_, {fmt::format("inner.{}", update)});
      Replay step(step_.graph, builder_);
      step.bind(step_.images, images_[update % images_.size()]);
      step.bind(step_.labels, labels);
      step.bind(step_.rate, builder_.apply_one("softplus", {rates_[update]}));
      step.bind_random_state(state);
      for (size_t i = 0; i < weights.size(); ++i) step.bind(step_.before[i], weights[i]);
      weights = step.run(results);
    }
    return weights;
  }

  Replay on_real_batch(const Tensors& weights, const std::vector<ValueId>& results) {
    Replay replay(classifier_.graph, builder_);
    for (size_t i = 0; i < weights.size(); ++i)
      replay.bind(classifier_.weights[i].value, weights[i]);
    for (size_t i = 0; i < model_.inputs.size(); ++i)
      replay.bind(classifier_.inputs[i].value, builder_.tensor(model_.inputs[i].value));
    replay.bind_random_state(builder_.random_state());
    replay.run(results);
    return replay;
  }

  const Model& classifier_;
  const Distillation& settings_;
  ClassifierInputs inputs_;
  InnerStep step_;
  Model model_;
  Builder builder_{model_.graph};
  Tensors images_, rates_;
  Tensors kept_;  // For each of the classifier's weights.
};

}  // namespace

std::string distilled_images_name(int64_t step) { return fmt::format("distilled.images.{}", step); }

std::string distilled_rate_name(int64_t update) {
  return fmt::format("distilled.rates.{}", update);
}

ClassifierInputs classifier_inputs(const Model& model) {
  ClassifierInputs found;
  for (const Input& input : model.inputs) {
    const TensorType& type = model.graph.value(input.value).type;
    if (is_float(type.dtype)) found.images = input.value;
    if (type == TensorType{DType::kInt64, {Dim::symbol(kBatch)}} && input.classes > 0) {
      found.labels = input.value;
      found.classes = input.classes;
    }
  }
  if (model.inputs.size() != 2 || found.images == kNone || found.labels == kNone ||
      model.loss.empty()) {
    reject(
        "only a classifier can be distilled, and {} is none. It needs two inputs, one of floats "
        "and "
        "one label for each example, and a captured loss on those labels, such as a cross-entropy.",
        model.name);
  }
  return found;
}

Model distillation_of(const Model& classifier, const Distillation& settings, const Bindings& dims) {
  return Unroller(classifier, settings, dims).unroll();
}

}  // namespace pipefit
