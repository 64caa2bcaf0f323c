#include "partition/file/plan_file.h"

#include <gmock/gmock.h>

#include "ir/file/graph_file.h"
#include "models/builtin.h"
#include "tests/partition/file/samples.h"
#include "tests/support/random_job.h"

namespace pipefit {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string listings(const Plan& plan) {
  std::string text;
  for (const Program& program : plan.programs) text += listing(program);
  for (const Stage& stage : plan.partition.stages) text += testing::PrintToString(stage.ranks);
  return text;
}

struct Asked {
  Model model;
  Job job;
  DeviceChoice devices;
  Overrides overrides;
  TrainingGraph training = differentiate(model);

  PlanSubject subject() const { return {model, false, training, job, devices, overrides}; }
  Cluster cluster() const {
    return completed_cluster(stated_cluster(devices), std::array{64 * kGiB}, 1);
  }
  Plan follow(const std::string& text) const {
    const SavedPlan saved(text);
    saved.check_subject(subject());
    return saved.replay(subject(), cluster());
  }
};

TEST(PlanFile, AnyPlanComesBackAsTheSamePrograms) {
  for (int seed = 0; seed < 25; ++seed) {
    Dice dice(seed);
    const Model model = random_model(dice, {.may_mix = true});
    const Asked asked{model, random_job(dice, model), {.list = "6xcpu:1GiB"}};
    const Job& job = asked.job;
    const Problem problem{asked.training, contract(asked.training, job.sizes(job.norm_group), 6),
                          job, asked.cluster()};
    const Plan plan = replay_plan(asked.training, job, problem.cluster, 1, problem.chain.cuts,
                                  random_partition(dice, problem));
    ASSERT_EQ(listings(asked.follow(plan_json(asked.subject(), plan))), listings(plan)) << seed;
  }
}

// graph.json has the nodes under other numbers, as a later compiler would.
TEST(PlanFile, HoldsForTheSameModelInAFolder) {
  const Model model = make_builtin("resnet:size=8,width=2,se=1");
  const Asked built{model,
                    {.batch = 8, .norm_group = 2},
                    {.list = "2xcpu:1GiB"},
                    {.stages = 2, .recompute = Recompute::kAll}};
  const Asked read{parse_graph(graph_json(model), "graph.json"), built.job, built.devices,
                   built.overrides};
  const std::string text = plan_json(
      built.subject(), make_plan(built.training, built.job, built.cluster(), built.overrides));
  EXPECT_EQ(plan_json(read.subject(), read.follow(text)), text);

  const std::string split = edited(text, "\"micro_batches\": ", "\"micro_batches\": 5, // ");
  EXPECT_THAT([&] { read.follow(split); },
              ThrowsMessage<InputError>(HasSubstr("too many for a batch of 4 norm groups")));
}

// What version1/plan.json is for. It uses every memory level.
Asked first_job() {
  return {make_builtin("gpt:layers=4,width=32,heads=2,context=32,vocab=2048,dropout=0.1"),
          {.batch = 8, .dims = {{"sequence", 32}}, .ranges = {{"sequence", {1, 32}}}},
          SavedPlan(sample("plan.json")).devices()};
}

TEST(PlanFile, Version1Loads) {
  const Plan plan = first_job().follow(sample("plan.json"));
  ASSERT_TRUE(plan.fits());
  EXPECT_EQ(plan.partition.seating(), (Seating{{2, 0}, {3, 1}}));
  EXPECT_EQ(plan.partition.micro_batches, 2);
  const LevelsInUse &first = plan.stages[0].levels, &last = plan.stages[1].levels;
  EXPECT_TRUE(first.selective && first.looked_up > 0);
  EXPECT_TRUE(last.blocks && last.sharded && last.tiled && last.host_state > 0 &&
              last.streamed > 0);
}

TEST(PlanFile, NamesEachFaultAndItsPlace) {
  const Asked asked = first_job();
  const std::vector<std::array<std::string, 3>> faults = {
      {"\"version\": 1", "\"version\": 2, \"more\": 1", "Use a newer pipefit"},
      {"pipefit plan", "pipefit graph", "not a \"pipefit plan\" file"},
      {"1f1b", "2f2b", "no schedule \"2f2b\""},
      {"1f1b", "zb-v", "later_block_ends"},
      {"fp32", "bf16", "--precision bf16"},
      {"\"tiles\": 4", "\"tiles\": 0", "tiles: it must be at least 1"},
      {"\"micro_batches\": 2", "\"micro_batches\": 5", "too many for a batch of 8 examples"},
      {"[3, 1]", "[3, 2]", "stages[1].ranks[1]: this rank has two places"},
      {"[3, 1]", "[3, 4]", "it must be at most 3"},
      {"[3, 1]", "[3]", "the same number of ranks"},
      {"262144", "262145", "a multiple of"},
      {"32768", "-1", "window_bytes: it must be at least 0"},
      {"\"depth\": 2", "\"depth\": 0", "depth: it must be at least 1"},
      {"embedding/add", "block4.ffn/add", "in the model's order"},
      {"embedding/add", "embedding/reshape", "no kernel \"embedding/reshape\""},
      {"head/layer_norm", "head/matmul#2", "no block can end with this kernel"},
      {", \"end\"", "", "must go to the \"end\""},
      {"block1.ffn/gelu", "block4.ffn/gelu", "in none of the stage's blocks"},
      {"\"1.out.bias\"", "\"1.out.weight\"", "named twice"},
      {"\"1.out.bias\"", "\"1.bias\"", "no weight \"1.bias\""},
      {"\"sharded\"", "\"shared\"", "Did you mean sharded?"}};
  for (const auto& [old, replacement, message] : faults) {
    const std::string faulty = edited(sample("plan.json"), old, replacement);
    EXPECT_THAT([&] { asked.follow(faulty); }, ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

TEST(PlanFile, OverridesMustBeTrueOfIt) {
  Asked asked = first_job();
  for (const Overrides& overrides : {Overrides{.replicas = 1},
                                     {.micro_batches = 1},
                                     {.recompute = Recompute::kNever},
                                     {.offload = Offload::kNever}}) {
    asked.overrides = overrides;
    EXPECT_THAT([&] { asked.follow(sample("plan.json")); },
                ThrowsMessage<InputError>(HasSubstr("contradicts")));
  }
}

TEST(PlanFile, DoesNotSplitABatchWhoseExamplesMix) {
  Asked asked = first_job();
  asked.training.mixing = "a contrastive loss";
  EXPECT_THAT([&] { asked.follow(sample("plan.json")); },
              ThrowsMessage<InputError>(HasSubstr("mixes its examples: a contrastive loss")));
}

// The verifier is the last line of defence, and must not be needed.
TEST(PlanFile, DamageIsRefusedOrGivesAnotherSoundPlan) {
  const Asked asked = first_job();
  const std::string text = sample("plan.json");
  constexpr int kSeeds = 120;
  int refused = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Dice dice(seed);
    try {
      asked.follow(damaged(text, text.find("\"ops\""), dice));
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::Not(HasSubstr("no sound plan"))) << seed;
      ++refused;
    }
  }
  EXPECT_GT(refused, kSeeds / 2);
  EXPECT_LT(refused, kSeeds);
}

}  // namespace
}  // namespace pipefit
