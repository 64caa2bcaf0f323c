#include "partition/lower/update.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

bool is_trained(const BucketBuffers& buffers) {
  return buffers.plan->kind == Drive::Kind::kGradient;
}

// Builds a small graph over buffers that exist, and emits it piece by piece.
class UpdateWriter {
 public:
  UpdateWriter(const Problem& problem, const Partition& partition, Draft& draft)
      : optimizer_(problem.job.optimizer), partition_(partition), draft_(draft) {}

  std::array<Body, 2> write(std::span<const BucketBuffers> all, const Operand& results) && {
    const Builder::Scope scope = builder_.layer("update");
    std::vector<BucketBuffers> buckets;
    std::ranges::copy_if(all, std::back_inserter(buckets),
                         [](const BucketBuffers& bucket) { return bucket.totals.buffer != kNone; });
    total_gradients(buckets);
    const Tensor squared_norm = total_results(buckets, results);
    Body totalling =
        std::exchange(body_, {.name = "update", .per_micro_batch = false, .updates = true});
    update(buckets, clip_factor(optimizer_, squared_norm));
    return {std::move(totalling), std::move(body_)};
  }

 private:
  Tensor existing(const Operand& place) {
    const Tensor tensor =
        builder_.source(Role::kWeight, draft_.program.buffers[place.buffer].name, place.type);
    emitter_.bind(tensor.id(), place);
    return tensor;
  }

  // Emits the nodes built since the last call. The last of them adds to `total`, if there is one.
  void flush(ValueId total = kNone) {
    for (; emitted_ < graph_.node_count(); ++emitted_) {
      if (graph_.node(emitted_).op->view) continue;
      emitter_.run(body_, emitted_, emitted_ + 1 == graph_.node_count() ? total : kNone);
    }
  }

  // Each all-reduce starts as soon as the last backward task is done with its bucket.
  void total_gradients(std::span<const BucketBuffers> buckets) {
    for (const BucketBuffers& bucket : buckets) {
      if (partition_.replicas() == 1 && bucket.plan->stages.size() == 1) continue;
      body_.instructions.push_back({Lane::kTransfer, Wait{bucket.complete}});
      body_.instructions.push_back(
          {Lane::kTransfer, AllReduce{bucket.totals, bucket.plan->stages, true}});
    }
    if (!body_.instructions.empty()) hand_over(draft_, body_, Lane::kTransfer, Lane::kCompute);
  }

  // Every replica adds its norm, and the sum is divided again. So one all-reduce gives all ranks
  // the same bits, even if their devices round differently. Returns the squared norm.
  Tensor total_results(std::span<const BucketBuffers> buckets, const Operand& results) {
    const TensorType scalar{results.type.dtype, {}};
    const Tensor loss = existing(dense_operand(results.buffer, scalar, kLossResult));
    const Tensor squares = existing(dense_operand(results.buffer, scalar, kSquaredNormResult));
    for (const BucketBuffers& bucket : buckets) {
      if (!is_trained(bucket) || bucket.plan->stages.front() != draft_.program.stage) continue;
      const Tensor part = sum_squares(existing(bucket.totals));
      if (part.dtype() != scalar.dtype) copy(cast(part, scalar.dtype));
      flush(squares.id());
    }
    sum_over_ranks(partition_, results, draft_, body_);

    const Tensor squared_norm = squares * (1.0 / partition_.replicas());
    const Tensor report = concat({unsqueeze(loss, 0), unsqueeze(squared_norm, 0)}, 0);
    flush();
    report_results(emitter_.read(body_, report.id()), draft_, body_);
    return squared_norm;
  }

  void update(std::span<const BucketBuffers> buckets, Tensor factor) {
    const Tensor settings =
        builder_.source(Role::kInput, kSettingsPort, {factor.dtype(), {kUpdateSettingCount}});
    const Tensor examples = builder_.source(Role::kInput, kExamplesPort, {factor.dtype(), {}});
    for (const BucketBuffers& bucket : buckets) {
      const DType dtype = bucket.weights.type.dtype;
      if (!is_trained(bucket)) {
        const Tensor old = existing(bucket.weights);
        const Tensor total = existing(bucket.totals);
        emitter_.direct(
            apply_average(old, total, cast(examples, dtype), bucket.plan->momentum).id(),
            bucket.weights);
        continue;
      }
      UpdateInputs inputs{existing(bucket.weights), existing(bucket.totals), cast(settings, dtype),
                          cast(factor, dtype)};
      for (const Operand& state : bucket.state) inputs.state.push_back(existing(state));
      const Tensors updated = apply_update(optimizer_, inputs);
      emitter_.direct(updated[0].id(), bucket.weights);
      for (size_t i = 0; i < bucket.state.size(); ++i)
        emitter_.direct(updated[1 + i].id(), bucket.state[i]);
    }
    if (!buckets.empty()) flush();
  }

  const Optimizer& optimizer_;
  const Partition& partition_;
  Draft& draft_;
  Graph graph_;
  Builder builder_{graph_};
  Emitter emitter_{draft_, graph_};
  NodeId emitted_ = 0;
  Body body_{.name = "total the gradients", .per_micro_batch = false};
};

}  // namespace

Body clearing_body(std::span<const Operand> totals) {
  Body body{.name = "clear totals", .per_micro_batch = false};
  for (const Operand& total : totals) {
    Graph graph;
    Builder builder(graph);
    const Node& zeros = graph.node(fill(builder, total.type, 0).value().producer);
    body.instructions.push_back({Lane::kCompute, RunKernel{.op = zeros.op,
                                                           .attributes = zeros.attributes,
                                                           .outputs = {total},
                                                           .path = "update"}});
  }
  return body;
}

void sum_over_ranks(const Partition& partition, const Operand& data, Draft& draft, Body& body) {
  if (partition.stage_count() * partition.replicas() == 1) return;
  std::vector<StageId> stages(partition.stage_count());
  std::iota(stages.begin(), stages.end(), 0);
  hand_over(draft, body, Lane::kCompute, Lane::kTransfer);
  body.instructions.push_back({Lane::kTransfer, AllReduce{data, stages, true}});
  hand_over(draft, body, Lane::kTransfer, Lane::kCompute);
}

void report_results(const Operand& results, Draft& draft, Body& body) {
  const Buffer buffer{.name = kResultsPort, .space = Space::kPinned, .lifetime = Lifetime::kStep};
  const BufferId port = draft.add_buffer(buffer, results.type);
  draft.program.results = {kResultsPort, results.type, port};
  body.instructions.push_back({Lane::kCompute, Copy{results, dense_operand(port, results.type)}});
}

std::array<Body, 2> closing_bodies(const Problem& problem, const Partition& partition,
                                   std::span<const BucketBuffers> buckets, const Operand& results,
                                   Draft& draft) {
  return UpdateWriter(problem, partition, draft).write(buckets, results);
}

}  // namespace pipefit
