#include "launch/trainer.h"

#include <gmock/gmock.h>

#include "ir/autodiff.h"
#include "ir/element.h"
#include "ir/model_builder.h"
#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "kernels/interpreter.h"
#include "kernels/reference/kernels.h"
#include "partition/lower/lower.h"
#include "partition/verify/verify.h"
#include "tests/support/random_run.h"

namespace pipefit {
namespace {

// With the first weights, from the whole batch at once and with no plan at all.
std::vector<HostTensor> interpret_draw(const Case& c, const Model& model, const Draw& draw,
                                       const std::vector<ValueId>& results) {
  const Graph& graph = model.graph;
  const Bindings sizes = c.job.sizes(draw.examples, {{"length", draw.length}});
  Sources sources;
  for (const Weight& weight : model.weights) {
    const Value& value = graph.value(weight.value);
    HostTensor tensor(value.type.dtype, evaluate(value.type.shape, {}));
    initial_values(weight.initializer, c.job.seed, value.name, value.type.dtype, 0, tensor.bytes());
    sources.emplace(weight.value, tensor);
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Value& value = graph.value(id);
    if (value.role != Role::kInput) continue;
    std::vector<double> all;
    if (value.name == kRandomStateInput) all = {static_cast<double>(c.job.seed), 1, 0};
    for (int64_t i = 0; value.name != kRandomStateInput && i < draw.examples; ++i) {
      std::ranges::copy(c.tokens(value.name, draw, i), std::back_inserter(all));
    }
    sources.emplace(id, HostTensor(DType::kInt64, evaluate(value.type.shape, sizes), all));
  }
  return interpret(graph, sources, results, reference_kernels(), sizes);
}

Tensor loss_of(const Case& c, const Model& model, const Draw& draw, Builder& builder,
               const std::vector<LossTerm>& terms) {
  Tensor loss = fill(builder, {DType::kFloat64, {}}, 0);
  for (const LossTerm& term : terms) {
    const double divisor =
        term.count == kNone
            ? 1
            : std::max(interpret_draw(c, model, draw, {term.count})[0][0] + term.offset,
                       term.least);
    loss = loss + builder.tensor(term.sum) * (divisor == 0 ? 0 : term.weight / divisor);
  }
  return loss;
}

Numbers interpret_first_step(const Case& c, Model model, const std::string& name) {
  Builder builder(model.graph);
  const Tensor loss = loss_of(c, model, c.steps[0], builder, model.loss);
  Tensors leaves;
  for (const Weight& weight : model.weights) {
    if (weight.trainable) leaves.push_back(builder.tensor(weight.value));
  }
  std::vector<std::string> names = {name + " loss"};
  std::vector<ValueId> results = {loss.id()};
  const Tensors found = gradients(loss, leaves);
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!found[i]) continue;
    names.push_back(name + " gradient of " + leaves[i].value().name);
    results.push_back(found[i].id());
  }
  const std::vector<HostTensor> values = interpret_draw(c, model, c.steps[0], results);
  Numbers numbers;
  for (size_t i = 0; i < names.size(); ++i) numbers[names[i]] = values[i].values();
  return numbers;
}

Numbers interpret_first_evaluation(const Case& c) {
  Model model = c.model;
  Builder builder(model.graph);
  const Evaluation& evaluation = model.evaluation;
  const Tensor loss = loss_of(c, model, c.evaluation, builder, evaluation.loss);
  double correct = 0, counted = 0;
  if (evaluation.logits != kNone) {
    const auto pair =
        interpret_draw(c, model, c.evaluation, {evaluation.logits, evaluation.targets});
    const std::vector<double> logits = pair[0].values(), targets = pair[1].values();
    const size_t classes = logits.size() / targets.size();
    for (size_t i = 0; i < targets.size(); ++i) {
      const auto row = std::span(logits).subspan(i * classes, classes);
      correct += std::ranges::max_element(row) - row.begin() == targets[i];
      counted += targets[i] < classes;
    }
  }
  return {{"evaluation 1",
           {interpret_draw(c, model, c.evaluation, {loss.id()})[0][0],
            counted > 0 ? correct / counted : -1, static_cast<double>(c.evaluation.examples)}}};
}

void expect_to_contain(const Numbers& found, const Numbers& expected) {
  for (const auto& [name, values] : expected) {
    ASSERT_TRUE(found.contains(name)) << name;
    EXPECT_THAT(found.at(name), testing::Pointwise(testing::DoubleNear(1e-10), values)) << name;
  }
}

Numbers as_far_as_kept(const Plan& plan, Numbers numbers) {
  for (const Program& program : plan.programs) {
    for (size_t i = 0; !steps_leave_gradients(program) && i < program.weights.size(); ++i) {
      for (const std::string step : {"1", "2", "3"})
        numbers.erase(step + " gradient of " + program.weights[i].name);
    }
  }
  return numbers;
}

bool sends_type(const Plan& plan, DType dtype) {
  for (const Program& program : plan.programs) {
    for (const Body& body : program.bodies) {
      for (const Instruction& instruction : body.instructions) {
        const auto* send = std::get_if<Send>(&instruction.action);
        if (send && send->data.type.dtype == dtype) return true;
      }
    }
  }
  return false;
}

bool calls(const Plan& plan, std::string_view op) {
  return std::ranges::any_of(plan.programs, [&](const Program& program) {
    return listing(program).find(op) != std::string::npos;
  });
}

TEST(Trainer, RandomPlansGiveTheOneDeviceNumbers) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const Case c = random_case(dice);
    const TrainingGraph training = differentiate(c.model);
    const Plan plan = random_plan(dice, training, c.job);

    const Numbers numbers = train(c, plan, true);
    expect_to_contain(
        numbers,
        as_far_as_kept(
            plan,
            train(c, make_plan(training, c.job, roomy_cluster(1), {.micro_batches = 1}), false)));
    expect_to_contain(numbers, as_far_as_kept(plan, interpret_first_step(c, c.model, "1")));
    expect_to_contain(numbers, interpret_first_step(c, c.without_dropout, "trial 1"));
    expect_to_contain(numbers, interpret_first_evaluation(c));
    expect_to_contain(numbers, {{"counter", {7 + 2 * 3}}, {"unread", {1, 1, 1}}});

    count_levels(plan, seen);
    const Partition& partition = plan.partition;
    seen["pipelines with replicas"] += partition.stage_count() > 1 && partition.replicas() > 1;
    seen["fewer micro-batches than stages"] += partition.micro_batches < partition.stage_count();
    seen["more micro-batches than stages"] += partition.micro_batches > partition.stage_count();
    seen["norm groups in several micro-batches"] +=
        c.job.norm_group > 1 && partition.micro_batches > 1;
    seen["recomputation"] += plan.prediction.flops > 1.01 * plan.prediction.flops_without_recompute;
    seen["weights tied across stages"] += std::ranges::any_of(
        plan.programs.back().weights, [](const StoredWeight& w) { return !w.owned && w.changes; });
    seen["skips over a stage"] +=
        std::ranges::count(plan.programs[0].bodies, "send to stage 2", &Body::name) > 0;
    seen["wholly frozen first stages"] += plan.stages[0].optimizer + plan.stages[0].gradients == 0;
    seen["bools between stages"] += sends_type(plan, DType::kBool);
    seen["indices between stages"] += sends_type(plan, DType::kInt64);
    seen["terms with no count"] += std::ranges::count(c.model.loss, kNone, &LossTerm::count) > 0;
    seen["fused chains"] += calls(plan, "fused");
    seen["mixing"] += !plan.mixing.empty();
    seen["lengths that vary"] += c.steps[0].length != c.steps[1].length;
  }
  EXPECT_THAT(seen, testing::Each(testing::Pair(testing::_, testing::Ge(15))));
}

// The error of the first step's gradients, over their norm.
double first_error(const Numbers& found, const Numbers& expected) {
  double errors = 0, squares = 1e-30;
  for (const auto& [name, values] : expected) {
    for (size_t i = 0; name.starts_with("trial 1 gradient") && i < values.size(); ++i) {
      errors += std::pow(found.at(name)[i] - values[i], 2);
      squares += values[i] * values[i];
    }
  }
  return std::sqrt(errors / squares);
}

// Tiles round their parts of a gradient apart, and so differ as much as float32 does.
TEST(Trainer, RandomPlansRoundToHalvesAlike) {
  std::vector<double> from_float32;
  int sent = 0;
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const Case c = random_case(dice, DType::kFloat32);
    const DType half = seed % 2 == 0 ? DType::kBFloat16 : DType::kFloat16;
    const auto alone = [&](DType precision) {
      return train(c,
                   make_plan(differentiate(c.model, precision), c.job, roomy_cluster(1),
                             {.micro_batches = 1}),
                   true);
    };
    const Plan plan = random_plan(dice, differentiate(c.model, half), c.job);
    const Numbers numbers = train(c, plan, true);
    EXPECT_LT(first_error(numbers, alone(half)), plan.tiles > 1 ? 2e-2 : 1e-5);
    from_float32.push_back(first_error(numbers, alone(DType::kFloat32)));
    sent += sends_type(plan, half);
  }
  std::ranges::sort(from_float32);
  EXPECT_GT(from_float32[from_float32.size() / 2], 1e-4);
  EXPECT_LT(from_float32[from_float32.size() * 9 / 10], 2e-2);
  EXPECT_GT(sent, 10);
}

TEST(LossScale, HalvesDownToOneAndDoublesAfterCleanSteps) {
  LossScale scale;
  for (int step = 1; step < 2000; ++step) scale.count_clean_step();
  ASSERT_TRUE(scale.shrink());
  for (int step = 1; step < 2000; ++step) scale.count_clean_step();
  EXPECT_EQ(scale.value(), 32768);
  scale.count_clean_step();
  EXPECT_EQ(scale.value(), 65536);
  int halvings = 0;
  while (scale.shrink()) ++halvings;
  EXPECT_EQ(halvings, 16);
}

// Adafactor blows up the rounding of a gradient that is zero, so here no sum is reordered.
TEST(Trainer, LeversLeaveAdafactorsNumbersAlone) {
  int offloading = 0;
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    Case c = random_case(dice);
    c.job.optimizer = {.kind = Optimizer::Kind::kAdafactor, .weight_decay = 0.1};
    const TrainingGraph training = differentiate(c.model);
    const Problem problem{training, contract(training, c.job.sizes(1), 6), c.job, roomy_cluster(1)};
    Partition partition = random_partition(dice, problem);
    const Plan plan = lower(problem, partition);
    verify(plan.programs, plan.evaluations);
    partition.stages[0].levers = {};
    expect_to_contain(train(c, plan, false), train(c, lower(problem, partition), false));
    offloading += plan.stages[0].levels.host_state > 0 && plan.stages[0].levels.streamed > 0;
  }
  EXPECT_GE(offloading, 10);
}

TEST(Trainer, RandomPlansThatOnlyEvaluateGiveTheInterpretersNumbers) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const Case c = random_case(dice);
    Job ungrouped = c.job;
    ungrouped.norm_group = 1;
    const Plan plan = random_plan(dice, evaluation_only(c.model), ungrouped);
    const Numbers numbers = on_ranks(plan, c.job, [&](Trainer& trainer, const Note& note) {
      note("evaluation 1", evaluate_in_parts(c, trainer));
    });
    expect_to_contain(numbers, interpret_first_evaluation(c));
  }
}

// It has only the weight "wide", whose elements are 3.
class Threes : public WeightSource {
 public:
  bool read(const StoredWeight& weight, Bytes, std::span<std::byte> out) const override {
    if (weight.name != "wide") return false;
    for (size_t i = 0; i < out.size() / 8; ++i) store_element(DType::kFloat64, out.data(), i, 3.0);
    return true;
  }
};

// The loss is float32(wide * x) * narrow, summed. Evaluation shares its very nodes.
TEST(Trainer, TrainsWeightsOfTwoTypesFromASource) {
  Model model;
  ModelBuilder builder(model, DType::kFloat64);
  const Tensor x = builder.input("x", DType::kFloat64, {});
  const Tensor wide = builder.weight("wide", {}, {Initializer::Kind::kStored});
  const Tensor narrow = builder.source(Role::kWeight, "narrow", {DType::kFloat32, {}});
  model.weights.push_back({narrow.id(), Initializer::constant(2)});
  model.evaluation.loss = model.loss = {{sum_all(cast(wide * x, DType::kFloat32) * narrow).id()}};

  const Job job{.batch = 4, .optimizer = {.kind = Optimizer::Kind::kSgd}};
  const Plan plan =
      make_plan(differentiate(model), job, roomy_cluster(4), {.stages = 2, .replicas = 2});
  const Batch ones{4, [](const std::string&, int64_t, std::span<std::byte> out) {
                     store_element(DType::kFloat64, out.data(), 0, 1.0);
                   }};
  const Threes source;
  const auto run = [&](Trainer& trainer, const Note& note) {
    note_step(trainer, note, "trial", trainer.trial(ones));
    note_step(trainer, note, "1", trainer.step(1, 0.125, ones));
    note("evaluation", {result_of(model.evaluation, trainer.evaluate(ones)).loss});
  };
  expect_to_contain(on_ranks(plan, job, run, &source), {{"1 loss", {24}},
                                                        {"1 norm", {std::hypot(8, 12)}},
                                                        {"trial gradient of wide", {8}},
                                                        {"trial gradient of narrow", {12}},
                                                        {"evaluation", {4 * (3 - 1) * (2 - 1.5)}}});
}

TEST(Share, PartsAreConsecutiveAndEven) {
  const Share whole{10, 7};
  std::vector<std::pair<int64_t, int64_t>> parts;
  parts.reserve(4);
  for (int i = 0; i < 4; ++i) parts.emplace_back(whole.part(i, 4).first, whole.part(i, 4).size);
  EXPECT_EQ(parts, (decltype(parts){{10, 2}, {12, 2}, {14, 2}, {16, 1}}));
  EXPECT_EQ((Share{0, 2}.part(2, 3).size), 0);
  EXPECT_EQ(whole.part(0, 2, 3).size, 6);
  EXPECT_EQ(whole.part(1, 2, 3).size, 1);
}

}  // namespace
}  // namespace pipefit
