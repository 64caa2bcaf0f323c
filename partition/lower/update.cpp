#include "partition/lower/update.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/ops/creation.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "partition/lower/relay.h"

namespace pipefit {
namespace {

bool is_trained(const BucketBuffers& buffers) {
  return buffers.plan->kind == Drive::Kind::kGradient;
}

// Builds a small graph over buffers that exist, and emits it piece by piece.
class UpdateWriter {
 public:
  UpdateWriter(const Problem& problem, const Partition& partition, Draft& draft)
      : training_(problem.training),
        optimizer_(problem.job.optimizer),
        partition_(partition),
        draft_(draft) {}

  std::vector<Body> write(std::span<const BucketBuffers> all, const Operand& results) && {
    const Builder::Scope scope = builder_.layer("update");
    std::ranges::copy_if(all, std::back_inserter(buckets_),
                         [](const BucketBuffers& bucket) { return bucket.totals.buffer != kNone; });
    total_gradients();
    if (training_.scales_loss())
      loss_scale_ = builder_.source(Role::kInput, kLossScalePort, {results.type.dtype, {}});
    const Tensor squared_norm = total_results(results);
    if (std::ranges::any_of(buckets_, &BucketBuffers::is_scattered)) {
      begin({.name = "gather the gradients", .per_micro_batch = false, .only_in_trial = true});
      gather(&BucketBuffers::totals, [](const BucketBuffers& b) { return b.is_scattered(); });
    }
    begin({.name = "update", .per_micro_batch = false, .updates = true});
    update(unscaled(clip_factor(optimizer_, squared_norm)));
    gather(&BucketBuffers::weights, [](const BucketBuffers& b) { return b.sharded; });
    begin({});
    return std::move(bodies_);
  }

 private:
  Tensor existing(const Operand& place) {
    const Tensor tensor =
        builder_.source(Role::kWeight, draft_.program.buffers[place.buffer].name, place.type);
    emitter_.bind(tensor.id(), place);
    return tensor;
  }

  Tensor unscaled(Tensor x) const { return loss_scale_ ? x / loss_scale_ : x; }

  void begin(Body next) { bodies_.push_back(std::exchange(body_, std::move(next))); }

  // Emits the nodes built since the last call. The last of them adds to `total`, if there is one.
  // A kernel that has an operand on the host runs there, and does not wait for others that do.
  void flush(ValueId total = kNone) {
    const auto on_host = [&](const Operand& operand) { return draft_.is_on_host(operand); };
    for (; emitted_ < graph_.node_count(); ++emitted_) {
      if (graph_.node(emitted_).op->view) continue;
      RunKernel kernel =
          emitter_.call(body_, emitted_, emitted_ + 1 == graph_.node_count() ? total : kNone);
      if (std::ranges::any_of(kernel.inputs, on_host)) {
        relay_.run_on_host(std::move(kernel));
        continue;
      }
      relay_.finish();
      body_.instructions.push_back({Lane::kCompute, std::move(kernel)});
    }
  }

  // On the device, each all-reduce starts as soon as the last backward task is done with its
  // bucket.
  void total_gradients() {
    for (const BucketBuffers& bucket : buckets_) {
      const Bucket& plan = *bucket.plan;
      if (partition_.replicas() == 1 && plan.stages.size() == 1) continue;
      const auto half = bucket.is_scattered() ? AllReduce::Half::kScatter : AllReduce::Half::kBoth;
      const bool on_host = draft_.is_on_host(bucket.totals);
      if (!on_host) body_.instructions.push_back({Lane::kTransfer, Wait{bucket.complete}});
      for (const Operand& slice : parts_to_sum(bucket)) {
        const AllReduce sum{slice, plan.stages, true, half};
        if (on_host) relay_.all_reduce(sum);
        if (!on_host) body_.instructions.push_back({Lane::kTransfer, sum});
      }
    }
    relay_.finish();
    if (!body_.instructions.empty()) hand_over(draft_, body_, Lane::kTransfer, Lane::kCompute);
  }

  // Stages that share a weight may pad it differently, so they leave the padding out.
  std::vector<Operand> parts_to_sum(const BucketBuffers& bucket) const {
    Operand all = bucket.totals;
    if (bucket.plan->stages.size() > 1) {
      const Value& weight = training_.graph.value(training_.weights[bucket.plan->weights[0]].value);
      all.type.shape = {element_count(weight.type.shape)};
    }
    return slices_of(all, bucket.plan->slice > 0 ? bucket.plan->slice : all.type.bytes({}));
  }

  // Every replica adds its norm, and the sum is divided again. So one all-reduce gives all ranks
  // the same bits, even if their devices round differently. Returns the squared norm.
  Tensor total_results(const Operand& results) {
    const TensorType scalar{results.type.dtype, {}};
    const Tensor loss = existing(dense_operand(results.buffer, scalar, kLossResult));
    const Tensor squares = existing(dense_operand(results.buffer, scalar, kSquaredNormResult));
    for (const BucketBuffers& bucket : buckets_) {
      if (!is_trained(bucket) || bucket.plan->stages.front() != draft_.program.stage) continue;
      const int parts = bucket.is_scattered() ? partition_.replicas() : 1;
      const Tensor part = sum_squares(existing(own_part(bucket.totals, parts)));
      if (parts > 1 || part.dtype() != scalar.dtype) copy(cast(part, scalar.dtype) * parts);
      flush(squares.id());
      relay_.finish();
    }
    sum_over_ranks(partition_, results, draft_, body_);

    const Tensor squared_norm = unscaled(unscaled(squares * (1.0 / partition_.replicas())));
    const Tensor report = concat({unsqueeze(loss, 0), unsqueeze(squared_norm, 0)}, 0);
    flush();
    report_results(emitter_.read(body_, report.id()), draft_, body_);
    return squared_norm;
  }

  void update(Tensor factor) {
    const Tensor settings = builder_.source(
        Role::kInput, kSettingsPort,
        {factor.dtype(), {kUpdateSettingCount * (1 + std::ssize(optimizer_.groups))}});
    const Tensor examples = builder_.source(Role::kInput, kExamplesPort, {factor.dtype(), {}});
    for (const BucketBuffers& bucket : buckets_) {
      const DType dtype = bucket.weights.type.dtype;
      if (is_trained(bucket)) {
        const int group = bucket.plan->group;
        const Tensor own =
            slice(settings, 0, int64_t{kUpdateSettingCount} * group, kUpdateSettingCount);
        const UpdateInputs shared{.settings = cast(own, dtype), .clip_factor = cast(factor, dtype)};
        for (const UpdateUnit& unit : bucket.units)
          update(unit, shared, optimizer_.of_group(group));
        continue;
      }
      const Tensor old = existing(bucket.weights);
      const Tensor total = existing(bucket.totals);
      emitter_.direct(apply_average(old, total, cast(examples, dtype), bucket.plan->momentum).id(),
                      bucket.weights);
    }
    if (!buckets_.empty()) flush();
    relay_.finish();
  }

  void update(const UpdateUnit& unit, UpdateInputs inputs, const Optimizer& optimizer) {
    inputs.weight = existing(unit.weight);
    inputs.gradient = existing(unit.gradient);
    for (const Operand& state : unit.state) inputs.state.push_back(existing(state));
    const Tensors updated = apply_update(optimizer, inputs);
    emitter_.direct(updated[0].id(), unit.weight);
    for (size_t i = 0; i < unit.state.size(); ++i)
      emitter_.direct(updated[1 + i].id(), unit.state[i]);
  }

  // Gives every replica the others' parts of a tensor of each chosen bucket.
  void gather(Operand BucketBuffers::* tensor, bool (*chosen)(const BucketBuffers&)) {
    if (std::ranges::none_of(buckets_, chosen)) return;
    hand_over(draft_, body_, Lane::kCompute, Lane::kTransfer);
    for (const BucketBuffers& bucket : buckets_) {
      if (!chosen(bucket)) continue;
      body_.instructions.push_back(
          {Lane::kTransfer,
           AllReduce{bucket.*tensor, {draft_.program.stage}, true, AllReduce::Half::kGather}});
    }
    hand_over(draft_, body_, Lane::kTransfer, Lane::kCompute);
  }

  const TrainingGraph& training_;
  const Optimizer& optimizer_;
  const Partition& partition_;
  Draft& draft_;
  Graph graph_;
  Builder builder_{graph_};
  Emitter emitter_{draft_, graph_};
  NodeId emitted_ = 0;
  Tensor loss_scale_;                   // Or none.
  std::vector<BucketBuffers> buckets_;  // Those that have totals.
  std::vector<Body> bodies_;
  Body body_{.name = "total the gradients", .per_micro_batch = false};
  Relay relay_{draft_, body_};
};

}  // namespace

Body clearing_body(std::span<const Operand> totals, Draft& draft, Event cleared) {
  Body body{.name = "clear totals", .per_micro_batch = false};
  for (const Operand& total : totals) {
    const bool on_host = draft.is_on_host(total);
    if (on_host) draft.add_host_workspace();
    body.instructions.push_back({on_host ? Lane::kHost : Lane::kCompute, zeroing(total)});
  }
  if (draft.program.host_workspace != kNone)
    body.instructions.push_back({Lane::kHost, Record{cleared}});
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

std::vector<Body> closing_bodies(const Problem& problem, const Partition& partition,
                                 std::span<const BucketBuffers> buckets, const Operand& results,
                                 Draft& draft) {
  return UpdateWriter(problem, partition, draft).write(buckets, results);
}

}  // namespace pipefit
