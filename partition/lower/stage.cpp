#include "partition/lower/stage.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "partition/lower/update.h"

namespace pipefit {
namespace {

// One stage's end of a channel. Its ring is filled by one lane and emptied by the other.
struct Endpoint {
  const Channel* channel = nullptr;
  bool sends = false;
  std::vector<std::pair<ValueId, Operand>> ring;
  Event filled, emptied;
  BodyId transfer = kNone;
};

class StageWriter {
 public:
  StageWriter(const Pipeline& pipeline, StageId stage)
      : pipeline_(pipeline),
        training_(pipeline.problem.training),
        stage_(stage),
        emitter_(draft_, training_.graph) {}

  LoweredStage write(Bytes workspace) && {
    const Partition& partition = pipeline_.partition;
    const Job& job = pipeline_.problem.job;
    Program& program = draft_.program;
    program.stage = stage_;
    program.micro_batches = partition.micro_batches;
    program.largest =
        job.sizes(micro_batch_size(job, partition.replicas(), partition.micro_batches));
    program.workspace = draft_.add_buffer({.name = "workspace", .lifetime = Lifetime::kStep},
                                          {DType::kBool, {workspace}});

    add_totals();
    if (counts_here()) add_counting();
    add_endpoints();
    const std::array<BodyId, kPassCount> passes = {add_pass(kForwardPass), add_pass(kBackwardPass)};
    for (const Span& span : pipeline_.order) {
      if (span.is_transfer && endpoints_.contains(span.owner)) {
        program.step.push_back({endpoints_[span.owner].transfer, span.task.micro_batch});
      } else if (!span.is_transfer && span.owner == stage_) {
        program.step.push_back({passes[span.task.pass], span.task.micro_batch});
      }
    }
    for (Body& body : closing_bodies(pipeline_.problem, partition, buckets_, results_, draft_))
      run_once(std::move(body));
    return {std::move(draft_), passes[kBackwardPass]};
  }

 private:
  bool counts_here() const {
    return stage_ + 1 == pipeline_.partition.stage_count() && !training_.counts.empty();
  }

  void run_once(Body body) { draft_.program.step.push_back({draft_.add_body(std::move(body))}); }

  Operand add_total(std::string name, const TensorType& type) {
    return dense_operand(
        draft_.add_buffer({.name = std::move(name), .lifetime = Lifetime::kStep}, type), type);
  }

  void add_totals() {
    const TensorType& scalar = training_.graph.value(training_.loss).type;
    results_ = add_total("loss and norm", {scalar.dtype, {kResultCount}});
    emitter_.bind(training_.loss, dense_operand(results_.buffer, scalar, kLossResult));
    std::vector<Operand> totals = {results_};
    if (counts_here()) {
      counts_ =
          totals.emplace_back(add_total("counts", {scalar.dtype, {std::ssize(training_.counts)}}));
      for (int term = 0; term < std::ssize(training_.counts); ++term) {
        emitter_.bind(training_.counts[term], dense_operand(counts_.buffer, scalar, term));
      }
    }
    for (const Bucket& bucket : pipeline_.buckets) {
      if (!std::ranges::binary_search(bucket.stages, stage_)) continue;
      buckets_.push_back(add_bucket(pipeline_.problem, bucket, draft_, emitter_));
      if (bucket.kind != Drive::Kind::kNothing) totals.push_back(buckets_.back().totals);
    }
    run_once(clearing_body(totals));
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
    run_once(std::move(total));
  }

  void add_endpoints() {
    for (int id = 0; id < std::ssize(pipeline_.routes.channels); ++id) {
      const Channel& channel = pipeline_.routes.channels[id];
      if (channel.from != stage_ && channel.to != stage_) continue;
      const bool sends = channel.from == stage_;
      const int copies = sends ? channel.send_copies : channel.receive_copies;
      Endpoint& end = endpoints_[id] = {
          &channel, sends, {}, draft_.add_event(copies), draft_.add_event(copies)};

      Body body{.name = sends ? fmt::format("send to stage {}", channel.to)
                              : fmt::format("receive from stage {}", channel.from)};
      body.instructions.push_back({Lane::kTransfer, Wait{sends ? end.filled : end.emptied}});
      for (const ValueId value : pipeline_.routes.values[id]) {
        const TensorType& type = training_.graph.value(value).type;
        const Buffer buffer{
            .name = training_.graph.describe(value), .value = value, .copies = copies};
        const Operand data = dense_operand(draft_.add_buffer(buffer, type), type);
        end.ring.emplace_back(value, data);
        body.instructions.push_back(
            sends ? Instruction{Lane::kTransfer, Send{data, channel.to}}
                  : Instruction{Lane::kTransfer, Receive{data, channel.from}});
      }
      body.instructions.push_back({Lane::kTransfer, Record{sends ? end.emptied : end.filled}});
      end.transfer = draft_.add_body(std::move(body));
    }
  }

  BodyId add_pass(Pass pass) {
    Body body{.name = pass == kForwardPass ? "forward" : "backward"};
    open_endpoints(body, pass);
    for (const NodeId id : pipeline_.passes[stage_][pass])
      emitter_.run(body, id, training_.adds_to[id]);
    if (pass == kBackwardPass) {
      announce_gradients(body);
      widen_rings_read_by(body);
    }
    close_endpoints(body, pass);
    return draft_.add_body(std::move(body));
  }

  bool is_made_here(ValueId value) const {
    return pipeline_.partition.stage_of(pipeline_.problem.chain.usage[value].producer) == stage_;
  }

  // Kernels read and write the rings themselves.
  void open_endpoints(Body& body, Pass pass) {
    for (const auto& [id, end] : endpoints_) {
      if (end.channel->pass != pass) continue;
      body.instructions.push_back({Lane::kCompute, Wait{end.sends ? end.emptied : end.filled}});
      for (const auto& [value, data] : end.ring) {
        if (!end.sends) emitter_.bind(value, data);
        if (end.sends && is_made_here(value)) emitter_.direct(value, data);
      }
    }
  }

  // A value that is passed on is copied, so that the two rings do not wait for each other.
  void close_endpoints(Body& body, Pass pass) {
    for (const auto& [id, end] : endpoints_) {
      if (!end.sends || end.channel->pass != pass) continue;
      for (const auto& [value, data] : end.ring) {
        if (is_made_here(value)) continue;
        const Operand received = emitter_.read(body, value);
        body.instructions.push_back({Lane::kCompute, Copy{received, data}});
      }
      body.instructions.push_back({Lane::kCompute, Record{end.filled}});
    }
    for (const auto& [id, end] : endpoints_) {
      if (end.sends || end.channel->released_by != pass) continue;
      body.instructions.push_back({Lane::kCompute, Record{end.emptied}});
    }
  }

  // A sent value that the backward pass also reads must last as long as its micro-batch.
  void widen_rings_read_by(const Body& backward) {
    for (const auto& [id, end] : endpoints_) {
      if (!end.sends || end.channel->pass != kForwardPass) continue;
      for (const auto& [value, data] : end.ring) {
        const auto reads = [&](const Instruction& instruction) {
          const auto* kernel = std::get_if<RunKernel>(&instruction.action);
          return kernel && std::ranges::count(kernel->inputs, data.buffer, &Operand::buffer) > 0;
        };
        if (std::ranges::none_of(backward.instructions, reads)) continue;
        int& copies = draft_.program.buffers[data.buffer].copies;
        copies = std::max(copies, pipeline_.schedule.in_flight(stage_));
      }
    }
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
  std::map<int, Endpoint> endpoints_;  // By channel.
  Operand results_, counts_;
};

}  // namespace

LoweredStage lower_stage(const Pipeline& pipeline, StageId stage, Bytes workspace) {
  return StageWriter(pipeline, stage).write(workspace);
}

}  // namespace pipefit
