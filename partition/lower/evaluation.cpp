#include "partition/lower/evaluation.h"

#include <algorithm>

#include "partition/lower/endpoints.h"
#include "partition/lower/update.h"

namespace pipefit {
namespace {

// Buffers that are state are placed first and in order, so equal lists get equal addresses.
void share_lasting_buffers(const Pipeline& pipeline, const Program& holder, Program& program,
                           Emitter& emitter, Streams& streams) {
  std::vector<BufferId> shared(holder.buffers.size(), kNone);
  for (size_t id = 0; id < shared.size(); ++id) {
    const Buffer& buffer = holder.buffers[id];
    if (!buffer.is_state()) continue;
    shared[id] = std::ssize(program.buffers);
    program.buffers.push_back(buffer);
  }
  auto stored = holder.weights.begin();
  for (const Bucket& bucket : pipeline.buckets) {
    if (!std::ranges::binary_search(bucket.stages, holder.stage)) continue;
    for (const size_t weight : bucket.weights) {
      Operand data = (stored++)->data;
      data.buffer = shared[data.buffer];
      streams.bind(emitter, pipeline.problem.training.weights[weight].value, data);
    }
  }
}

}  // namespace

LoweredStage lower_evaluation(const Pipeline& pipeline, const Program& holder) {
  const TrainingGraph& training = pipeline.problem.training;
  Draft draft = empty_draft(pipeline, holder.stage);
  Emitter emitter(draft, training.graph);
  Streams streams(training, draft, pipeline.partition.stages[holder.stage].levers.window);
  share_lasting_buffers(pipeline, holder, draft.program, emitter, streams);

  const TensorType& scalar = training.graph.value(training.tallies.front()).type;
  const Operand totals = draft.add_total("totals", {scalar.dtype, {std::ssize(training.tallies)}});
  for (int i = 0; i < std::ssize(training.tallies); ++i)
    emitter.bind(training.tallies[i], dense_operand(totals.buffer, scalar, i));
  draft.run_once(clearing_body(std::span(&totals, 1), draft));

  Endpoints endpoints(pipeline, draft);
  std::map<int, PassBodies> passes;
  for (const int chunk : pipeline.schedule.chunks_of(holder.stage)) {
    Emitter own = emitter;
    Body forward{.name = passes.empty() ? "evaluate" : "evaluate, second chunk"};
    endpoints.open(forward, own, chunk, kForwardPass);
    streams.run(own, forward, pipeline.passes[chunk][kForwardPass]);
    report_outputs(pipeline, training.evaluation_outputs, chunk, own, draft, forward);
    endpoints.close(forward, own, chunk, kForwardPass);
    passes[chunk] = {draft.add_body(std::move(forward)), kNone, kNone};
  }

  Body report{.name = "total the evaluation", .per_micro_batch = false};
  sum_over_ranks(pipeline.partition, totals, draft, report);
  report_results(totals, draft, report);
  const BodyId closing = draft.add_body(std::move(report));
  return {std::move(draft), passes, endpoints.transfers(), {closing}};
}

}  // namespace pipefit
