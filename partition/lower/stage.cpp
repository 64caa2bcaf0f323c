#include "partition/lower/stage.h"

#include <algorithm>

#include "partition/lower/endpoints.h"
#include "partition/lower/update.h"

namespace pipefit {
namespace {

class StageWriter {
 public:
  StageWriter(const Pipeline& pipeline, StageId stage, Bytes workspace)
      : pipeline_(pipeline),
        training_(pipeline.problem.training),
        stage_(stage),
        draft_(empty_draft(pipeline, stage, workspace)),
        emitter_(draft_, training_.graph) {}

  LoweredStage write() && {
    for (const Bucket& bucket : pipeline_.buckets) {
      if (std::ranges::binary_search(bucket.stages, stage_))
        buckets_.push_back(add_bucket(pipeline_.problem, bucket, draft_, emitter_));
    }
    if (!training_.trains()) return {std::move(draft_)};

    add_totals();
    if (counts_here()) add_counting();
    Endpoints endpoints(pipeline_, draft_, emitter_);
    const std::array<BodyId, kPassCount> passes = {add_pass(kForwardPass, endpoints),
                                                   add_pass(kBackwardPass, endpoints)};
    endpoints.add_tasks(passes);
    for (Body& body :
         closing_bodies(pipeline_.problem, pipeline_.partition, buckets_, results_, draft_))
      draft_.run_once(std::move(body));
    return {std::move(draft_), passes[kBackwardPass]};
  }

 private:
  bool counts_here() const {
    return stage_ + 1 == pipeline_.partition.stage_count() && !training_.counts.empty();
  }

  void add_totals() {
    const TensorType& scalar = training_.graph.value(training_.loss).type;
    results_ = draft_.add_total("loss and norm", {scalar.dtype, {kResultCount}});
    emitter_.bind(training_.loss, dense_operand(results_.buffer, scalar, kLossResult));
    std::vector<Operand> totals = {results_};
    if (counts_here()) {
      counts_ = totals.emplace_back(
          draft_.add_total("counts", {scalar.dtype, {std::ssize(training_.counts)}}));
      for (int term = 0; term < std::ssize(training_.counts); ++term) {
        emitter_.bind(training_.counts[term], dense_operand(counts_.buffer, scalar, term));
      }
    }
    for (const BucketBuffers& bucket : buckets_) {
      if (bucket.totals.buffer != kNone) totals.push_back(bucket.totals);
    }
    draft_.run_once(clearing_body(totals));
  }

  void add_counting() {
    Body count{.name = "count"};
    Emitter apart = emitter_;  // The inputs that it loads do not outlive its task.
    for (const NodeId id : pipeline_.problem.chain.counting)
      apart.run(count, id, training_.adds_to[id]);
    const BodyId body = draft_.add_body(std::move(count));
    for (int i = 0; i < draft_.program.micro_batches; ++i) draft_.program.step.push_back({body, i});

    if (pipeline_.partition.replicas() == 1) return;
    Body total{.name = "total the counts", .per_micro_batch = false};
    hand_over(draft_, total, Lane::kCompute, Lane::kTransfer);
    total.instructions.push_back({Lane::kTransfer, AllReduce{counts_, {stage_}, true}});
    hand_over(draft_, total, Lane::kTransfer, Lane::kCompute);
    draft_.run_once(std::move(total));
  }

  BodyId add_pass(Pass pass, Endpoints& endpoints) {
    Body body{.name = pass == kForwardPass ? "forward" : "backward"};
    endpoints.open(body, pass);
    for (const NodeId id : pipeline_.passes[stage_][pass])
      emitter_.run(body, id, training_.adds_to[id]);
    if (pass == kBackwardPass) {
      announce_gradients(body);
      endpoints.widen_rings_read_by(body);
    }
    endpoints.close(body, pass);
    return draft_.add_body(std::move(body));
  }

  // Records each bucket's event after the last kernel that adds to it.
  void announce_gradients(Body& backward) {
    std::vector<Instruction>& list = backward.instructions;
    for (const BucketBuffers& bucket : buckets_) {
      if (bucket.totals.buffer == kNone) continue;
      const auto last =
          std::find_if(list.rbegin(), list.rend(), [&](const Instruction& instruction) {
            const auto* kernel = std::get_if<RunKernel>(&instruction.action);
            return kernel && kernel->outputs[0].buffer == bucket.totals.buffer;
          });
      list.insert(last.base(), {Lane::kCompute, Record{bucket.complete}});
    }
  }

  const Pipeline& pipeline_;
  const TrainingGraph& training_;
  StageId stage_;
  Draft draft_;
  Emitter emitter_;
  std::vector<BucketBuffers> buckets_;
  Operand results_, counts_;
};

}  // namespace

Draft empty_draft(const Pipeline& pipeline, StageId stage, Bytes workspace) {
  const Partition& partition = pipeline.partition;
  const Job& job = pipeline.problem.job;
  Program program{
      .stage = stage,
      .micro_batches = partition.micro_batches,
      .largest = job.sizes(micro_batch_size(job, partition.replicas(), partition.micro_batches)),
      .smallest = job.sizes(1)};
  for (const auto& [name, range] : job.ranges) program.smallest[name] = range.least;
  // The host checks the conditions on a whole batch, which says nothing of a part of it.
  const TrainingGraph& training = pipeline.problem.training;
  for (const Condition& condition : training.conditions) {
    if (!training.mixing.empty() || !condition.size.depends_on(kBatch))
      program.conditions.push_back(condition);
  }

  const SizeSpace sizes(program.smallest, program.largest);
  Draft draft{.program = std::move(program), .sizes = sizes};
  draft.program.workspace = draft.add_buffer({.name = "workspace", .lifetime = Lifetime::kStep},
                                             {DType::kBool, {workspace}});
  return draft;
}

LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes workspace) {
  return StageWriter(pipeline, stage, workspace).write();
}

}  // namespace pipefit
