#include "partition/lower/buckets.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace pipefit {
namespace {

const Value& value_of(const Problem& problem, size_t weight) {
  return problem.training.graph.value(problem.training.weights[weight].value);
}

Bytes padded_bytes(const TensorType& type) { return round_up(type.bytes({}), kAlignment); }

class BucketWriter {
 public:
  BucketWriter(const Problem& problem, const Levers& levers, const Bucket& bucket, Draft& draft)
      : problem_(problem),
        optimizer_(problem.job.optimizer),
        bucket_(bucket),
        draft_(draft),
        first_(value_of(problem, bucket.weights[0])),
        residence_(residence_of(problem.training, levers, bucket.weights[0])),
        trained_(bucket.kind == Drive::Kind::kGradient),
        buffers_{.plan = &bucket,
                 .sharded = levers.sharded && trained_ && draft.program.replicas > 1 &&
                            is_elementwise(optimizer_) && residence_ != Residence::kHost} {}

  BucketBuffers write(Emitter& emitter, Streams& streams) && {
    Bytes bytes = 0;
    for (const size_t weight : bucket_.weights)
      bytes = checked_add(bytes, padded_bytes(value_of(problem_, weight).type));
    if (buffers_.sharded) bytes = round_up(bytes, kAlignment * draft_.program.replicas);
    buffers_.weights = add("weights", Purpose::kWeights, bytes);
    if (bucket_.kind != Drive::Kind::kNothing) {
      buffers_.totals = add(trained_ ? "gradients" : "statistics", Purpose::kGradients, bytes);
      buffers_.complete = draft_.add_event();
    }

    int64_t offset = 0;
    for (const size_t index : bucket_.weights) {
      const TensorType& type = value_of(problem_, index).type;
      const Operand data = dense_operand(buffers_.weights.buffer, type, offset);
      const Operand total = dense_operand(buffers_.totals.buffer, type, offset);
      store(index, data, total);
      streams.bind(emitter, problem_.training.weights[index].value, data);
      if (total.buffer != kNone)
        streams.bind(emitter, problem_.training.drives[index].total, total);
      if (trained_ && !is_elementwise(optimizer_)) buffers_.units.push_back({data, total});
      offset += padded_bytes(type) / size_of(type.dtype);
    }
    if (trained_ && is_elementwise(optimizer_)) add_flat_state();
    if (trained_ && !is_elementwise(optimizer_)) add_state_of_each();
    return std::move(buffers_);
  }

 private:
  Operand add(std::string_view what, Purpose purpose, Bytes bytes) {
    const bool on_host = purpose == Purpose::kOptimizer ? residence_ != Residence::kDevice
                                                        : residence_ == Residence::kHost;
    const TensorType flat{first_.type.dtype, {bytes / size_of(first_.type.dtype)}};
    const Buffer buffer{
        .name = fmt::format("{} from {} on", what, first_.name),
        .space = on_host ? Space::kPinned : Space::kDevice,
        .lifetime = purpose == Purpose::kGradients ? Lifetime::kStep : Lifetime::kRun,
        .purpose = purpose};
    return dense_operand(draft_.add_buffer(buffer, flat), flat);
  }

  void store(size_t index, const Operand& data, const Operand& total) {
    const Weight& weight = problem_.training.weights[index];
    draft_.program.weights.push_back({.name = value_of(problem_, index).name,
                                      .aliases = weight.aliases,
                                      .initializer = weight.initializer,
                                      .data = data,
                                      .gradient = trained_ ? total : Operand(),
                                      .owned = bucket_.stages.front() == draft_.program.stage,
                                      .saved = weight.kind != Weight::Kind::kConstant,
                                      .increment = weight.increment,
                                      .changes = bucket_.kind != Drive::Kind::kNothing});
  }

  // Weights that travel to the host for their update go in slices, so that copies overlap kernels.
  void add_flat_state() {
    const int parts = buffers_.sharded ? draft_.program.replicas : 1;
    const Operand weights = own_part(buffers_.weights, parts);
    const Bytes bytes = weights.type.bytes({});
    const Bytes most = residence_ == Residence::kHostState ? kBucketBytes : bytes;
    const std::vector<Operand> gradients = slices_of(own_part(buffers_.totals, parts), most);
    for (const Operand& slice : slices_of(weights, most))
      buffers_.units.push_back({slice, gradients[buffers_.units.size()]});
    for (const StateTensor& state : state_of(optimizer_, weights.type)) {
      const Operand flat = add(state.name, Purpose::kOptimizer, bytes);
      auto unit = buffers_.units.begin();
      for (const Operand& slice : slices_of(flat, most)) (unit++)->state.push_back(slice);
      for (StoredWeight& weight : stored()) {
        weight.state.push_back({std::string(state.name), weight.data.type, flat.buffer,
                                weight.data.offset.constant(), buffers_.sharded});
      }
    }
  }

  void add_state_of_each() {
    Bytes bytes = 0;
    for (StoredWeight& weight : stored()) {
      for (const StateTensor& state : state_of(optimizer_, weight.data.type)) {
        weight.state.push_back(
            {std::string(state.name), state.type, kNone, bytes / size_of(state.type.dtype)});
        bytes += padded_bytes(state.type);
      }
    }
    const BufferId buffer = add("optimizer state", Purpose::kOptimizer, bytes).buffer;
    auto unit = buffers_.units.begin();
    for (StoredWeight& weight : stored()) {
      for (StoredState& state : weight.state) {
        state.buffer = buffer;
        unit->state.push_back(dense_operand(buffer, state.type, state.offset));
      }
      ++unit;
    }
  }

  std::span<StoredWeight> stored() {
    return std::span(draft_.program.weights).last(bucket_.weights.size());
  }

  const Problem& problem_;
  const Optimizer& optimizer_;
  const Bucket& bucket_;
  Draft& draft_;
  const Value& first_;
  Residence residence_;
  bool trained_;
  BucketBuffers buffers_;
};

Bucket bucket_of_one(const Problem& problem, const Partition& partition, size_t weight,
                     const std::vector<int>& blocks) {
  const Drive& drive = problem.training.drives[weight];
  Bucket bucket{.weights = {weight},
                .kind = drive.kind,
                .momentum = drive.momentum,
                .group = problem.training.weights[weight].group};
  for (const int block : blocks) {
    const StageId stage = partition.stage_of(block);
    if (const auto place = std::ranges::lower_bound(bucket.stages, stage);
        place == bucket.stages.end() || *place != stage) {
      bucket.stages.insert(place, stage);
    }
    const Levers& levers = partition.stages[stage].levers;
    if (residence_of(problem.training, levers, weight) != Residence::kHost) continue;
    const Bytes slice =
        std::clamp(round_up(levers.window, kAlignment), kLeastWorkspace, kBucketBytes);
    bucket.slice = bucket.slice == 0 ? slice : std::min(bucket.slice, slice);
  }
  return bucket;
}

}  // namespace

std::vector<Bucket> make_buckets(const Problem& problem, const Partition& partition) {
  struct Entry {
    Bucket bucket;
    Residence residence;
    int first_block;
  };
  std::vector<Entry> alone;
  std::vector<Bucket> shared;
  for (size_t weight = 0; weight < problem.training.weights.size(); ++weight) {
    const std::vector<int> blocks = blocks_of_weight(problem.training, problem.chain, weight);
    Bucket bucket = bucket_of_one(problem, partition, weight, blocks);
    const Levers& levers = partition.stages[bucket.stages[0]].levers;
    if (bucket.stages.size() > 1) {
      shared.push_back(std::move(bucket));
    } else {
      alone.push_back(
          {std::move(bucket), residence_of(problem.training, levers, weight), blocks.front()});
    }
  }
  std::ranges::stable_sort(alone, std::greater(), [](const Entry& entry) {
    return std::tuple(-static_cast<int>(entry.residence), entry.bucket.kind, entry.bucket.group,
                      entry.first_block);
  });

  const auto sort_of = [&](const Entry& entry) {
    const Bucket& bucket = entry.bucket;
    return std::tuple(bucket.stages[0], entry.residence, bucket.kind, bucket.momentum, bucket.group,
                      value_of(problem, bucket.weights[0]).type.dtype);
  };
  std::vector<Bucket> buckets;
  Bytes filled = 0;
  for (size_t i = 0; i < alone.size(); ++i) {
    const size_t weight = alone[i].bucket.weights[0];
    if (i > 0 && filled < kBucketBytes && sort_of(alone[i]) == sort_of(alone[i - 1])) {
      buckets.back().weights.push_back(weight);
    } else {
      buckets.push_back(alone[i].bucket);
      filled = 0;
    }
    filled += padded_bytes(value_of(problem, weight).type);
  }
  std::ranges::move(shared, std::back_inserter(buckets));
  return buckets;
}

BucketBuffers add_bucket(const Problem& problem, const Levers& levers, const Bucket& bucket,
                         Draft& draft, Emitter& emitter, Streams& streams) {
  return BucketWriter(problem, levers, bucket, draft).write(emitter, streams);
}

Operand own_part(const Operand& flat, int replicas) {
  if (replicas == 1) return flat;
  Operand part = flat;
  part.replica_step = flat.type.shape[0].constant() / replicas;
  part.type.shape = {part.replica_step};
  return part;
}

std::vector<Operand> slices_of(const Operand& flat, Bytes most) {
  const int64_t count = flat.type.shape[0].constant();
  const int64_t length = most / size_of(flat.type.dtype);
  std::vector<Operand> slices;
  for (int64_t first = 0; first < count; first += length) {
    Operand& slice = slices.emplace_back(flat);
    slice.offset = flat.offset + first;
    slice.type.shape = {std::min(length, count - first)};
  }
  return slices;
}

}  // namespace pipefit
