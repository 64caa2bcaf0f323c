#include "partition/lower/stage.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ranges>

#include "partition/lower/endpoints.h"
#include "partition/lower/prepare.h"
#include "partition/lower/update.h"

namespace pipefit {
namespace {

bool has_one_backward_task(const Pipeline& pipeline) {
  const Schedule& schedule = pipeline.schedule;
  return schedule.micro_batches == 1 && schedule.last_pass == kBackwardPass &&
         schedule.chunk_count() == std::ssize(schedule.stages);
}

class StageWriter {
 public:
  StageWriter(const Pipeline& pipeline, StageId stage, Bytes spare)
      : pipeline_(pipeline),
        training_(pipeline.problem.training),
        stage_(stage),
        levers_(pipeline.partition.stages[stage].levers),
        draft_(empty_draft(pipeline, stage)),
        spare_(spare),
        emitter_(draft_, training_.graph),
        streams_(training_, draft_, levers_.window, has_one_backward_task(pipeline)) {}

  LoweredStage write() && {
    for (const Bucket& bucket : pipeline_.buckets) {
      if (std::ranges::binary_search(bucket.stages, stage_)) {
        buckets_.push_back(
            add_bucket(pipeline_.problem, levers_, bucket, draft_, emitter_, streams_));
      }
    }
    if (!training_.trains()) return {std::move(draft_)};

    add_totals();
    if (counts_here()) add_counting();
    draft_.preparation.room = spare_;
    draft_.preparation.packs_panels =
        spare_ > 0 && packs_panels(pipeline_.problem, pipeline_.partition.stages[stage_]);
    Endpoints endpoints(pipeline_, draft_);
    std::map<int, PassBodies> passes;
    for (const int chunk : pipeline_.schedule.chunks_of(stage_))
      passes[chunk] = add_passes(chunk, endpoints);
    if (!draft_.preparation.body.instructions.empty())
      draft_.run_once(std::move(draft_.preparation.body));
    std::vector<BodyId> closing;
    for (Body& body :
         closing_bodies(pipeline_.problem, pipeline_.partition, buckets_, results_, draft_))
      closing.push_back(draft_.add_body(std::move(body)));
    return {std::move(draft_), passes, endpoints.transfers(), closing};
  }

 private:
  bool counts_here() const {
    return stage_ == pipeline_.schedule.homes.back() && !training_.counts.empty();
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
    if (std::ranges::any_of(totals, [&](const Operand& total) { return draft_.is_on_host(total); }))
      cleared_ = draft_.add_event();
    draft_.run_once(clearing_body(totals, draft_, cleared_.value_or(Event())));
  }

  void add_counting() {
    Body count{.name = "count"};
    Emitter apart = emitter_;  // The inputs that it loads do not outlive its task.
    streams_.run(apart, count, pipeline_.problem.chain.counting);
    const BodyId body = draft_.add_body(std::move(count));
    for (int i = 0; i < draft_.program.micro_batches; ++i) draft_.program.step.push_back({body, i});

    if (pipeline_.partition.replicas() == 1) return;
    Body total{.name = "total the counts", .per_micro_batch = false};
    hand_over(draft_, total, Lane::kCompute, Lane::kTransfer);
    total.instructions.push_back({Lane::kTransfer, AllReduce{counts_, {stage_}, true}});
    hand_over(draft_, total, Lane::kTransfer, Lane::kCompute);
    draft_.run_once(std::move(total));
  }

  PassBodies add_passes(int chunk, Endpoints& endpoints) {
    constexpr std::array<const char*, kPassCount> kNames = {"forward", "backward",
                                                            "weight gradients"};
    const bool is_later = chunk >= pipeline_.partition.stage_count();
    Emitter emitter = emitter_;
    PassBodies bodies = {kNone, kNone, kNone};
    for (const Pass pass : {kForwardPass, kBackwardPass, kWeightPass}) {
      if (pass > pipeline_.schedule.last_pass) break;
      Body body{.name = std::string(kNames[pass]) + (is_later ? ", second chunk" : "")};
      endpoints.open(body, emitter, chunk, pass);
      if (pass == kBackwardPass && cleared_)
        body.instructions.push_back({Lane::kCompute, Wait{*cleared_}});
      streams_.run(emitter, body, pipeline_.passes[chunk][pass]);
      if (pass == kForwardPass)
        report_outputs(pipeline_, training_.outputs, chunk, emitter, draft_, body);
      announce_gradients(body, pass == kForwardPass && !is_later);
      endpoints.close(body, emitter, chunk, pass);
      bodies[pass] = draft_.add_body(std::move(body));
    }
    return bodies;
  }

  // Records each bucket's event after the last kernel that adds to it. The step's latest record
  // counts, so each body that adds has one, and the first body has one for the other buckets too.
  void announce_gradients(Body& body, bool is_first) {
    std::map<BufferId, Event> waiting;
    for (const BucketBuffers& bucket : buckets_) {
      if (bucket.totals.buffer != kNone && !draft_.is_on_host(bucket.totals))
        waiting[bucket.totals.buffer] = bucket.complete;
    }
    std::vector<Instruction> reversed;
    reversed.reserve(body.instructions.size() + waiting.size());
    for (Instruction& instruction : std::views::reverse(body.instructions)) {
      const auto* kernel = std::get_if<RunKernel>(&instruction.action);
      if (const auto bucket = waiting.extract(kernel ? kernel->outputs[0].buffer : kNone))
        reversed.push_back({Lane::kCompute, Record{bucket.mapped()}});
      reversed.push_back(std::move(instruction));
    }
    if (!is_first) waiting.clear();
    for (const auto& [buffer, event] : waiting) reversed.push_back({Lane::kCompute, Record{event}});
    std::ranges::reverse(reversed);
    body.instructions = std::move(reversed);
  }

  const Pipeline& pipeline_;
  const TrainingGraph& training_;
  StageId stage_;
  const Levers& levers_;
  Draft draft_;
  Bytes spare_;
  Emitter emitter_;
  Streams streams_;
  std::optional<Event> cleared_;  // Of the totals on the host.
  std::vector<BucketBuffers> buckets_;
  Operand results_, counts_;
};

}  // namespace

Draft empty_draft(const Pipeline& pipeline, StageId stage) {
  const Partition& partition = pipeline.partition;
  const Job& job = pipeline.problem.job;
  Program program{
      .stage = stage,
      .micro_batches = partition.micro_batches,
      .replicas = partition.replicas(),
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
                                             {DType::kBool, {partition.stages[stage].workspace}});
  return draft;
}

void report_outputs(const Pipeline& pipeline, std::span<const ValueId> outputs, int chunk,
                    Emitter& emitter, Draft& draft, Body& body) {
  for (size_t place = 0; place < outputs.size(); ++place) {
    const int block = pipeline.problem.chain.usage[outputs[place]].producer;
    if (!pipeline.partition.blocks_of(chunk).contains(block)) continue;
    const Operand output = emitter.read(body, outputs[place]);
    const Buffer buffer{.name = fmt::format("<output {}>", place),
                        .space = Space::kPinned,
                        .copies = draft.program.micro_batches};
    const Port& port = draft.program.outputs[place] = {buffer.name, output.type,
                                                       draft.add_buffer(buffer, output.type)};
    body.instructions.push_back(
        {Lane::kCompute, Copy{output, dense_operand(port.buffer, port.type)}});
  }
}

LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes spare) {
  return StageWriter(pipeline, stage, spare).write();
}

void complete_step(LoweredStage& stage, std::vector<Span> order, bool pauses) {
  Program& program = stage.draft.program;
  const auto is_forward = [](const Span& span) { return span.task.pass == kForwardPass; };
  if (pauses) std::ranges::stable_partition(order, is_forward);
  for (const Span& span : order) {
    if (pauses && program.pause == kNone && !is_forward(span))
      program.pause = std::ssize(program.step);
    if (span.is_transfer && stage.transfers.contains(span.owner)) {
      program.step.push_back({stage.transfers[span.owner], span.task.micro_batch});
    } else if (!span.is_transfer && span.owner == program.stage) {
      program.step.push_back(
          {stage.passes[span.task.chunk][span.task.pass], span.task.micro_batch});
    }
  }
  for (const BodyId body : stage.closing) program.step.push_back({body});
}

}  // namespace pipefit
