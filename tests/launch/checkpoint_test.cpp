#include <gmock/gmock.h>

#include <atomic>

#include "launch/checkpoint/tensors.h"
#include "runtime/weights/files.h"
#include "runtime/weights/writer.h"
#include "tests/runtime/data/scratch.h"
#include "tests/support/random_run.h"

namespace pipefit {
namespace {

StepResult take(const Case& c, Trainer& trainer, int index) {
  const Draw& draw = c.steps[index];
  return trainer.step(draw.number, c.job.learning_rate.peak, c.batch(draw, trainer));
}

// Runs two steps, and writes the weights and the optimizer's state into one file.
void save_two_steps(const Case& c, const TrainingGraph& training, const Plan& plan,
                    const std::string& path) {
  std::vector<SavedTensor> tensors = optimizer_tensors(training, c.job.optimizer);
  for (const Weight& weight : training.weights) {
    const Value& value = training.graph.value(weight.value);
    if (weight.kind != Weight::Kind::kConstant) tensors.push_back({value.name, value.type});
  }
  const WeightsLayout layout = lay_out_weights(tensors);
  PendingWeights pending(path, layout);
  std::atomic<Bytes> written = std::ssize(layout.header);
  on_ranks(plan, c.job, [&](Trainer& trainer, const Note&) {
    take(c, trainer, 0);
    take(c, trainer, 1);
    const WeightsWriter writer(path, layout);
    const auto sink = [&](const std::string& name, Bytes offset, std::span<const std::byte> piece) {
      writer.write(name, offset, piece);
      written += std::ssize(piece);
    };
    give_weights(trainer, sink);
    give_optimizer_state(trainer, sink);
  });
  EXPECT_EQ(written, layout.size);
  pending.publish();
}

void note_state(Trainer& trainer, const Note& note) {
  for (const StoredWeight& weight : trainer.weights()) {
    if (weight.data.type.dtype != DType::kFloat64) continue;
    std::vector<double> values(weight.data.type.bytes({}) / sizeof(double));
    trainer.read_weight(weight, 0, std::as_writable_bytes(std::span(values)));
    note(weight.name, values);
  }
}

using SavedState = ScratchTest;

TEST_F(SavedState, AnyPlanGoesOnFromAnyOther) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Case c = random_case(dice);
    const TrainingGraph training = differentiate(c.model);
    const Plan first = random_plan(dice, training, c.job);
    const Plan second = random_plan(dice, training, c.job);
    count_levels(first, seen);
    const std::string path = folder / "state.safetensors";
    save_two_steps(c, training, first, path);

    WeightFiles weights;
    std::vector<Weight> state = c.model.weights;
    std::erase_if(state, [](const Weight& w) { return w.kind == Weight::Kind::kConstant; });
    weights.add(path, c.model.graph, state);
    const SafetensorsReader file(path);
    const auto resume = [&](Trainer& trainer, const Note& note) {
      load_optimizer_state(trainer, file);
      take(c, trainer, 2);
      note_state(trainer, note);
    };
    const Numbers resumed = on_ranks(second, c.job, resume, &weights);
    const Numbers unbroken = on_ranks(first, c.job, [&](Trainer& trainer, const Note& note) {
      for (int index = 0; index < 3; ++index) {
        // A diagnosis finds nothing, changes nothing, and hangs under no schedule.
        const Draw& draw = c.steps[index];
        EXPECT_EQ(trainer.diagnose(draw.number, c.batch(draw, trainer)), "");
        take(c, trainer, index);
      }
      note_state(trainer, note);
    });
    for (const auto& [name, values] : unbroken)
      EXPECT_THAT(resumed.at(name), testing::Pointwise(testing::DoubleNear(1e-7), values)) << name;
  }
  for (const char* level : {"shards", "shards on the host", "streaming with replicas"})
    EXPECT_GT(seen[level], 0) << level;
}

}  // namespace
}  // namespace pipefit
