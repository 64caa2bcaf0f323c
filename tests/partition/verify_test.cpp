#include <gmock/gmock.h>

#include "ir/error.h"
#include "ir/op.h"
#include "partition/verify/verify.h"

namespace pipefit {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// Both stages have these buffers, one to a slot of memory, and these bodies.
enum : BufferId {
  kInput,
  kResults,
  kWeights,
  kGradients,
  kLoss,
  kWorkspace,
  kX,
  kH,
  kDh,
  kBuffers
};
enum : BodyId { kStart, kForward, kBackward, kUpdate };
constexpr Bytes kSlot = 4 * kAlignment;
constexpr Event kComputed{.first = 0, .copies = 2};
constexpr Event kArrived{.first = 2, .copies = 2};

Operand rows(BufferId buffer) {
  return {buffer, {DType::kFloat32, {Dim::symbol(kBatch), 16}}, 0, {16, 1}};
}
Operand flat(BufferId buffer, int64_t count, int64_t offset = 0) {
  return {buffer, {DType::kFloat32, {count}}, offset, {1}};
}

Instruction kernel(std::string_view op, std::vector<Operand> inputs, const Operand& output,
                   bool accumulate = false) {
  return {Lane::kCompute, RunKernel{&find_op(op), {}, std::move(inputs), {output}, accumulate}};
}
Instruction on_compute(const auto& action) { return {Lane::kCompute, action}; }
Instruction on_transfer(const auto& action) { return {Lane::kTransfer, action}; }

Program stage_without_passes(StageId stage, int micro_batches) {
  Program p{.stage = stage, .micro_batches = micro_batches, .largest = {{kBatch, 4}}};
  p.buffers = {
      {"input", kNone, Space::kPinned, Lifetime::kRun},
      {"results", kNone, Space::kPinned, Lifetime::kStep},
      {"weights", kNone, Space::kDevice, Lifetime::kRun},
      {"gradients", kNone, Space::kDevice, Lifetime::kStep},
      {"loss", kNone, Space::kDevice, Lifetime::kStep},
      {"workspace", kNone, Space::kDevice, Lifetime::kStep},
      {.name = "x", .value = 1, .copies = 2},
      {.name = "h", .value = 2, .copies = 2},
      {.name = "dh", .value = 3, .copies = 2},
  };
  for (BufferId id = 0; id < kBuffers; ++id) {
    p.buffers[id].size = p.buffers[id].stride = 2 * kAlignment;
    p.buffers[id].offset = id * kSlot;
  }
  p.buffers[kInput].offset = 2 * kSlot;
  p.buffers[kInput].copies = micro_batches;
  p.arena_bytes = kBuffers * kSlot;
  p.pinned_bytes = (2 + micro_batches) * kSlot;
  p.event_count = 4;
  p.workspace = kWorkspace;
  p.inputs = {{"input", rows(kInput).type, kInput}};
  p.results = {kResultsPort, flat(kResults, 2).type, kResults};
  p.weights = {{.name = "w", .data = flat(kWeights, 64, 64), .gradient = flat(kGradients, 64, 64)}};
  p.bodies = {
      {"start",
       false,
       {kernel("fill", {}, flat(kGradients, 128)), kernel("fill", {}, flat(kLoss, 2))}},
      {"forward"},
      {"backward"},
      {"update",
       false,
       {kernel("sgd_update", {flat(kWeights, 128), flat(kGradients, 128)}, flat(kWeights, 128)),
        on_compute(Record{kComputed}), on_transfer(Wait{kComputed}),
        on_transfer(AllReduce{flat(kLoss, 2), {0, 1}, true}),
        on_transfer(Copy{flat(kLoss, 2), flat(kResults, 2)})},
       true}};
  return p;
}

// Stage 0 runs each forward task one micro-batch ahead of its backward task.
std::vector<Program> pipeline(int micro_batches) {
  Program first = stage_without_passes(0, micro_batches);
  first.bodies[kForward].instructions = {
      on_compute(Copy{rows(kInput), rows(kX)}),
      kernel("mul", {rows(kX), flat(kWeights, 64, 64)}, rows(kH)),
      on_compute(Record{kComputed}),
      on_transfer(Wait{kComputed}),
      on_transfer(Send{rows(kH), 1}),
      on_transfer(Receive{rows(kDh), 1}),
      on_transfer(Record{kArrived})};
  first.bodies[kBackward].instructions = {
      on_compute(Wait{kArrived}),
      kernel("matmul", {rows(kX), rows(kDh)}, flat(kGradients, 64, 64), true)};
  first.step = {{kStart}, {kForward, 0}};

  Program last = stage_without_passes(1, micro_batches);
  last.buffers[kDh].offset = last.buffers[kH].offset;
  last.bodies[kForward].instructions = {on_transfer(Receive{rows(kH), 0}),
                                        on_transfer(Record{kArrived}), on_compute(Wait{kArrived}),
                                        kernel("sum", {rows(kH)}, flat(kLoss, 1), true)};
  last.bodies[kBackward].instructions = {
      kernel("mul", {rows(kH), rows(kH)}, rows(kDh)), on_compute(Record{kComputed}),
      on_transfer(Wait{kComputed}), on_transfer(Send{rows(kDh), 0})};
  last.step = {{kStart}};

  for (int m = 0; m < micro_batches; ++m) {
    if (m + 1 < micro_batches) first.step.push_back({kForward, m + 1});
    first.step.push_back({kBackward, m});
    last.step.insert(last.step.end(), {{kForward, m}, {kBackward, m}});
  }
  first.step.push_back({kUpdate});
  last.step.push_back({kUpdate});
  return {first, last};
}

class Verify : public testing::Test {
 protected:
  std::vector<Program> stages = pipeline(5);
  Program& first = stages[0];
  Program& last = stages[1];

  std::string verdict() const {
    try {
      verify(stages);
      return "valid";
    } catch (const Error& error) {
      return error.what();
    }
  }

  template <class Action>
  static Action& at(Program& program, BodyId body, size_t index) {
    return std::get<Action>(program.bodies[body].instructions.at(index).action);
  }

  static void erase(Program& program, BodyId body, int index) {
    std::vector<Instruction>& instructions = program.bodies[body].instructions;
    instructions.erase(instructions.begin() + index);
  }

  // Plants one fault in a valid pipeline.
  void expect_fault(const char* kind, const char* detail, const std::function<void()>& plant) {
    std::ranges::copy(pipeline(5), stages.begin());
    plant();
    EXPECT_THAT(verdict(), AllOf(StartsWith(kind), HasSubstr(detail)));
  }
};

TEST_F(Verify, AcceptsAValidPipelineOfAnyLength) {
  for (const int micro_batches : {1, 2, 3, 1000}) EXPECT_NO_THROW(verify(pipeline(micro_batches)));
}

TEST_F(Verify, AnEmptyOperandCoversNothing) {
  first.bodies[kStart].instructions.push_back(kernel("exp", {flat(kX, 0)}, flat(kH, 0, 9999)));
  EXPECT_EQ(verdict(), "valid");
}

TEST_F(Verify, AnInputGivenTwiceMayBeOverwrittenOnlyIfIdentical) {
  RunKernel& square = at<RunKernel>(last, kBackward, 0);
  square.op = &find_op("dropout");  // It overwrites only its first input.
  EXPECT_EQ(verdict(), "valid");
  square.inputs[1].strides = {1, 4};
  EXPECT_THAT(verdict(), StartsWith("overlap"));
}

TEST_F(Verify, CatchesDeadlocks) {
  // Both stages send first, which works only while a transport buffers.
  first.bodies[kUpdate].instructions.push_back(on_transfer(Send{flat(kLoss, 2), 1}));
  last.bodies[kUpdate].instructions.push_back(on_transfer(Receive{flat(kX, 2), 0}));
  last.buffers[kX].value = kNone;
  ASSERT_EQ(verdict(), "valid");
  first.bodies[kUpdate].instructions.push_back(on_transfer(Receive{flat(kLoss, 2), 1}));
  auto& update = last.bodies[kUpdate].instructions;
  update.insert(update.end() - 1, on_transfer(Send{flat(kLoss, 2), 0}));
  EXPECT_THAT(verdict(), AllOf(StartsWith("deadlock"), HasSubstr("[2] to stage 1"),
                               HasSubstr("[2] to stage 0")));

  expect_fault("deadlock",
               "stage 0, task 3 (backward, micro-batch 0), instruction 0 on the compute",
               [&] { erase(first, kForward, 4); });
  expect_fault("deadlock", "all-reduce", [&] { at<AllReduce>(last, kUpdate, 3).stages = {1}; });
}

TEST_F(Verify, CatchesADeadlockThatPassesThroughAnEvent) {
  for (Program& program : stages) {
    program.buffers[kX].value = kNone;
    const StageId peer = 1 - program.stage;
    auto& start = program.bodies[kStart].instructions;
    start.insert(start.end(),
                 {on_compute(Record{kComputed}), on_transfer(Wait{kComputed}),
                  on_compute(Receive{flat(kX, 2), peer}), on_compute(Record{kArrived}),
                  on_transfer(Send{flat(kWeights, 2), peer}), on_transfer(Wait{kArrived})});
  }
  ASSERT_EQ(verdict(), "valid");
  for (Program& program : stages) {
    auto& start = program.bodies[kStart].instructions;
    std::swap(start.end()[-1], start.end()[-2]);
  }
  EXPECT_THAT(verdict(), AllOf(StartsWith("deadlock"), HasSubstr("wait for event")));
}

TEST_F(Verify, CatchesAPauseThatARankCannotReach) {
  first.pause = last.pause = 1;
  ASSERT_EQ(verdict(), "valid");
  first.pause = last.pause = 2;  // The first stage's forward task waits for a gradient.
  EXPECT_THAT(verdict(), AllOf(StartsWith("deadlock"), HasSubstr("from stage 1")));
  last.pause = kNone;
  EXPECT_THAT(verdict(), StartsWith("deadlock"));
}

TEST_F(Verify, CatchesOverlaps) {
  expect_fault("overlap", "needs #6 'x' of micro-batch 0, but finds #6 'x' of micro-batch 1",
               [&] { first.buffers[kX].copies = 1; });
  expect_fault("overlap", "finds #6 'x'", [&] { first.buffers[kLoss].offset = kX * kSlot; });
  expect_fault("overlap", "'workspace'", [&] { first.buffers[kWorkspace].offset = kX * kSlot; });
  expect_fault("overlap", "overlaps itself", [&] { first.buffers[kX].stride = kAlignment; });
  expect_fault("overlap", "in the same bytes",
               [&] { last.buffers.push_back(last.buffers[kWeights]); });
  expect_fault("overlap", "the end of stage 1's step needs #0 'input'",
               [&] { last.buffers[kResults].offset = last.buffers[kInput].address(4); });
}

TEST_F(Verify, CatchesOverwritesThatTheOpDoesNotAllow) {
  const auto square = [&]() -> RunKernel& { return at<RunKernel>(last, kBackward, 0); };
  expect_fault("overlap", "over its operand", [&] { square().op = &find_op("matmul"); });
  expect_fault("overlap", "over its operand", [&] { square().outputs[0].offset = 1; });
  expect_fault("overlap", "over its operand", [&] { square().outputs[0].strides = {1, 4}; });
}

TEST_F(Verify, CatchesReadsOfWhatWasNeverWritten) {
  expect_fault("unwritten", "'gradients'", [&] { erase(first, kStart, 0); });
  expect_fault("unwritten", "'results'", [&] { erase(first, kUpdate, 4); });
  expect_fault("unwritten", "'dh'", [&] { first.weights[0].gradient = flat(kDh, 64, 64); });
}

TEST_F(Verify, CatchesWrongPayloads) {
  expect_fault("wrong payload", "in value", [&] { at<Send>(first, kForward, 4).data = rows(kX); });
  expect_fault("wrong payload", "in type",
               [&] { at<Send>(first, kForward, 4).data = flat(kH, 64); });
  expect_fault("wrong payload", "in micro-batch", [&] { std::swap(first.step[1], first.step[2]); });
  expect_fault("wrong payload", "in buffer", [&] { last.buffers[kLoss].name = "norm"; });
  expect_fault("wrong payload", "replicas",
               [&] { at<AllReduce>(last, kUpdate, 3).all_replicas = false; });
  expect_fault("wrong payload", "different micro-batches", [&] { last.largest[kBatch] = 2; });
}

TEST_F(Verify, CatchesRaces) {
  expect_fault("race", "(send h", [&] { erase(first, kForward, 3); });
  expect_fault("race", "(receive dh", [&] { erase(first, kBackward, 0); });
  expect_fault("race", "(receive h", [&] { erase(last, kForward, 1); });
  // A write after a read: the next micro-batch's h is computed while this one's is being sent.
  expect_fault("race", "(send h", [&] { first.buffers[kH].copies = 1; });
  // A wait for the other event of the ring.
  expect_fault("race", "'dh'", [&] { at<Wait>(first, kBackward, 0).event = {3, 1}; });
  expect_fault("race", "one channel", [&] {
    first.bodies[kForward].instructions.push_back(on_compute(Send{rows(kH), 1}));
  });
}

TEST_F(Verify, CatchesBadPlacement) {
  expect_fault("misaligned", "'x'", [&] { first.buffers[kX].offset += 8; });
  expect_fault("out of bounds", "'dh'", [&] { first.arena_bytes -= 1; });
  expect_fault("out of bounds", "'x'", [&] { first.buffers[kX].offset = -kAlignment; });
  expect_fault("out of bounds", "'x'", [&] { first.buffers[kX].stride = Bytes{1} << 62; });
  expect_fault("out of bounds", "'w'", [&] { first.weights[0].data.offset = 65; });
  expect_fault("out of bounds", "bytes 0 to 576", [&] { first.largest[kBatch] = 9; });
  expect_fault("bad port", "'input'", [&] { first.buffers[kInput].copies = 2; });
}

TEST_F(Verify, CatchesBadInstructions) {
  const auto product = [&]() -> RunKernel& { return at<RunKernel>(first, kForward, 1); };
  expect_fault("bad instruction", "no op", [&] { product().op = nullptr; });
  expect_fault("bad instruction", "accumulate", [&] { product().accumulate = true; });
  expect_fault("bad instruction", "compute lane",
               [&] { first.bodies[kForward].instructions[1].lane = Lane::kTransfer; });
  expect_fault("bad instruction", "size", [&] { at<Copy>(first, kForward, 0).to = flat(kX, 3); });
  expect_fault("bad operand", "device", [&] { product().inputs[0] = rows(kInput); });
  expect_fault("bad operand", "dense", [&] { at<Send>(first, kForward, 4).data.strides = {1, 4}; });
  expect_fault("bad operand", "'width'",
               [&] { product().inputs[0].offset = Dim::symbol("width"); });
}

// One stage in four replicas. Each updates its quarter of the weights on the host.
class VerifyOffload : public testing::Test {
 protected:
  using Half = AllReduce::Half;
  enum : BufferId { kResults, kMaster, kStaged, kScratch, kWeights, kGradients, kCount };
  enum : BodyId { kWork, kGather, kUpdate };

  static Operand own(BufferId buffer, int64_t count = 16, int64_t offset = 0) {
    return {buffer, {DType::kFloat32, {count}}, offset, {1}, 16};
  }

  // Each waits for the one before it, so the n-th is at 3n + 1.
  static std::vector<Instruction> in_turn(const std::vector<Instruction>& instructions) {
    std::vector<Instruction> ordered;
    for (const Instruction& next : instructions)
      ordered.insert(ordered.end(), {{next.lane, Wait{}}, next, {next.lane, Record{}}});
    return ordered;
  }

  static Program valid() {
    Program p{.replicas = 4, .event_count = 1, .host_workspace = kScratch};
    p.buffers = {{"results", kNone, Space::kPinned, Lifetime::kStep},
                 {"master", kNone, Space::kPinned, Lifetime::kRun, Purpose::kOptimizer},
                 {"staged", kNone, Space::kPinned, Lifetime::kStep},
                 {"scratch", kNone, Space::kPinned, Lifetime::kStep},
                 {"weights", kNone, Space::kDevice, Lifetime::kRun},
                 {"gradients", kNone, Space::kDevice, Lifetime::kStep}};
    for (BufferId id = 0; id < kCount; ++id) {
      p.buffers[id].size = kAlignment;
      p.buffers[id].offset = id * kAlignment;
    }
    p.arena_bytes = p.pinned_bytes = kCount * kAlignment;
    p.results = {kResultsPort, flat(kResults, 2).type, kResults};
    p.weights = {{.name = "w", .data = flat(kWeights, 64), .gradient = flat(kGradients, 64)}};
    const Operand master = flat(kMaster, 16), staged = flat(kStaged, 16);
    const auto half = [](BufferId buffer, Half which) {
      return on_transfer(AllReduce{flat(buffer, 64), {0}, true, which});
    };
    p.bodies = {{"work", false,
                 in_turn({kernel("exp", {flat(kWeights, 64)}, flat(kGradients, 64)),
                          half(kGradients, Half::kScatter),
                          on_compute(Copy{own(kGradients, 2), flat(kResults, 2)})})},
                {"gather", false, in_turn({half(kGradients, Half::kGather)}), false, true},
                {"update", false,
                 in_turn({{Lane::kCopy, Copy{own(kGradients), staged}},
                          {Lane::kHost, kernel("sgd_update", {master, staged}, master).action},
                          {Lane::kCopy, Copy{master, own(kWeights)}},
                          half(kWeights, Half::kGather)}),
                 true}};
    p.step = {{kWork}, {kGather}, {kUpdate}};
    return p;
  }

  std::vector<Instruction>& code(BodyId body) { return program.bodies[body].instructions; }
  template <class Action>
  Action& at(BodyId body, int n) {
    return std::get<Action>(code(body).at(3 * n + 1).action);
  }
  void erase(BodyId body, int index) { code(body).erase(code(body).begin() + index); }

  void expect(const char* kind, const char* detail, const std::function<void()>& change) {
    program = valid();
    evaluations.clear();
    change();
    std::string verdict = "valid";
    try {
      verify({&program, 1}, evaluations);
    } catch (const Error& error) {
      verdict = error.what();
    }
    EXPECT_THAT(verdict, AllOf(StartsWith(kind), HasSubstr(detail)));
  }

  Program program;
  std::vector<Program> evaluations;
};

TEST_F(VerifyOffload, AcceptsPiecesOfAShardOnLanesThatAreNotOrdered) {
  expect("valid", "", [] {});
  const auto add_pieces = [&](int64_t second) {
    code(kWork).insert(code(kWork).end(),
                       {{Lane::kCopy, Wait{}},
                        {Lane::kCopy, Copy{own(kGradients, 8), flat(kStaged, 8)}},
                        kernel("fill", {}, own(kGradients, 8, second)),
                        on_compute(Record{}),
                        {Lane::kCopy, Wait{}},
                        {Lane::kCopy, Record{}}});
  };
  expect("valid", "", [&] { add_pieces(8); });
  expect("race", "'gradients'", [&] { add_pieces(7); });
}

TEST_F(VerifyOffload, CatchesFaultsOfHostKernels) {
  expect("bad operand", "pinned", [&] { at<RunKernel>(kUpdate, 1).inputs[1] = own(kGradients); });
  expect("bad operand", "pinned", [&] { program.host_workspace = kGradients; });
  expect("bad instruction", "workspace", [&] { program.host_workspace = kNone; });
  expect("bad index", "buffer 6", [&] { program.host_workspace = kCount; });
  expect("overlap", "'scratch'", [&] { program.buffers[kScratch].offset = kStaged * kAlignment; });
  expect("race", "on the host lane", [&] { erase(kUpdate, 3); });
  expect("race", "on the copy lane", [&] { erase(kUpdate, 6); });
}

TEST_F(VerifyOffload, OnlyKernelsStayWithinTheHost) {
  expect("bad operand", "one side", [&] { at<Copy>(kUpdate, 0).from = flat(kMaster, 16); });
  expect("bad operand", "transfers", [&] { at<AllReduce>(kWork, 1).data = flat(kStaged, 64); });
}

TEST_F(VerifyOffload, GuardsPinnedState) {
  expect("stray update", "'master'", [&] {
    code(kWork).insert(code(kWork).end() - 1, on_compute(Copy{own(kGradients), flat(kMaster, 16)}));
  });
  expect("bad operand", "must be state", [&] { program.weights[0].data = flat(kStaged, 16); });
  const auto evaluation = [&]() -> Program& {
    Program& added = evaluations.emplace_back(program);
    added.bodies.clear();
    added.step.clear();
    added.weights.clear();
    return added;
  };
  expect("valid", "", evaluation);
  expect("overlap", "disagree", [&] { evaluation().buffers[kMaster].offset += kAlignment; });
  expect("overlap", "disagree", [&] { evaluation().buffers[kMaster].space = Space::kDevice; });
}

TEST_F(VerifyOffload, ChecksEveryReplica) {
  const auto shard = [&]() -> Operand& { return at<Copy>(kUpdate, 0).from; };
  expect("out of bounds", "bytes 204 to 268", [&] { shard().replica_step = 17; });
  expect("out of bounds", "bytes -64 to 0", [&] { shard().replica_step = -16; });
  expect("not gathered", "in replica 1", [&] { shard().replica_step = 0; });
  expect("not gathered", "in replica 0", [&] { shard() = flat(kGradients, 16, 1); });
  expect("not gathered", "step needs #4 'weights'", [&] { erase(kUpdate, 10); });
  expect("not gathered", "trial needs #5 'gradients'", [&] { erase(kGather, 1); });
  expect("not gathered", "step needs #5 'gradients'",
         [&] { program.bodies[kGather] = {"gather", false}; });
  expect("bad operand", "same place", [&] { program.weights[0].data = own(kWeights); });
  expect("overlap", "over its operand", [&] {
    code(kWork).insert(code(kWork).begin() + 2,
                       kernel("exp", {flat(kGradients, 16)}, own(kGradients)));
  });
}

TEST_F(VerifyOffload, CatchesBadHalves) {
  const auto scatter = [&]() -> AllReduce& { return at<AllReduce>(kWork, 1); };
  expect("bad instruction", "equal part", [&] { scatter().data = flat(kGradients, 62); });
  expect("bad instruction", "all replicas of one stage", [&] { scatter().all_replicas = false; });
  expect("bad operand", "same bytes", [&] { scatter().data = own(kGradients); });
  expect("bad index", "0 replicas", [&] { program.replicas = 0; });
}

TEST_F(VerifyOffload, AStepCannotRelyOnATrialsBody) {
  expect("race", "(copy gradients", [&] {
    code(kWork).resize(5);  // No Record follows the scatter, but for that of the trial.
    code(kWork).insert(code(kWork).begin(), on_compute(Copy{flat(kWeights, 2), flat(kResults, 2)}));
  });
}

TEST_F(Verify, CatchesStagesThatDisagreeOnReplicasHalvesOrTrials) {
  expect_fault("wrong payload", "numbers of replicas", [&] { last.replicas = 2; });
  expect_fault("bad instruction", "one stage",
               [&] { at<AllReduce>(last, kUpdate, 3).half = AllReduce::Half::kScatter; });
  expect_fault("deadlock", "(gather,", [&] {
    first.bodies.push_back(
        {"gather",
         false,
         {on_compute(Copy{flat(kLoss, 2), flat(kResults, 2)}), on_compute(Send{flat(kLoss, 2), 1})},
         false,
         true});
    first.step.insert(first.step.end() - 1, {4});
  });
}

TEST_F(Verify, BadIndicesAreFaults) {
  expect_fault("bad index", "buffer 9",
               [&] { at<Send>(first, kForward, 4).data.buffer = kBuffers; });
  expect_fault("bad index", "buffer -1", [&] { first.results.buffer = kNone; });
  expect_fault("bad index", "stage 2", [&] { at<Send>(first, kForward, 4).to = 2; });
  expect_fault("bad index", "own stage", [&] { at<Send>(first, kForward, 4).to = 0; });
  expect_fault("bad index", "ascend", [&] { at<AllReduce>(last, kUpdate, 3).stages = {1, 0}; });
  expect_fault("bad index", "event 3", [&] { first.event_count = 3; });
  expect_fault("bad index", "ring", [&] { at<Wait>(first, kBackward, 0).event.copies = 0; });
  expect_fault("bad index", "body 4", [&] { first.step[1].body = 4; });
  expect_fault("bad index", "micro-batch 5", [&] { first.step[1].micro_batch = 5; });
  expect_fault("bad index", "micro-batch 1", [&] { first.step[0].micro_batch = 1; });
  expect_fault("bad index", "for stage 0", [&] { last.stage = 0; });
}

}  // namespace
}  // namespace pipefit
