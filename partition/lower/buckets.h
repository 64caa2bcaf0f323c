#pragma once

#include <vector>

#include "partition/lower/streams.h"
#include "partition/partition.h"

namespace pipefit {

// Large enough to hide the latency of an all-reduce, and small enough to start it early.
inline constexpr Bytes kBucketBytes = 25 * kMiB;

// Weights that lie side by side, as their gradients and states do, so that one all-reduce and one
// update serve them all. The gaps between them are zeros and stay so.
struct Bucket {
  std::vector<size_t> weights;  // Places in the graph's list.
  std::vector<StageId> stages;  // Those that hold a copy, ascending.
  Drive::Kind kind = Drive::Kind::kNothing;
  double momentum = 0;
  int group = 0;  // Of the optimizer.
  // If one of the stages has the totals on its host: the most that one all-reduce may take.
  Bytes slice = 0;
};

// Every rank must all-reduce the buckets that it holds in this order. First come those of one
// stage, as the backward pass finishes them and with those on the host last; then each weight that
// stages share, in a bucket of its own.
std::vector<Bucket> make_buckets(const Problem& problem, const Partition& partition);

// What one kernel of the optimizer works on.
struct UpdateUnit {
  Operand weight, gradient;
  std::vector<Operand> state;
};

// A bucket on one stage. All but `weights` are missing if nothing drives it.
struct BucketBuffers {
  const Bucket* plan = nullptr;
  Operand weights, totals;
  bool sharded = false;           // The units cover only this replica's part.
  std::vector<UpdateUnit> units;  // If it is trained.
  Event complete;  // Recorded once a task has added all that it adds to device totals.

  // Whether each replica gets only its own part of the summed gradients.
  bool is_scattered() const { return sharded && plan->stages.size() == 1; }
};

// Adds the buffers and the program's StoredWeights, and tells the emitter where those are.
BucketBuffers add_bucket(const Problem& problem, const Levers& levers, const Bucket& bucket,
                         Draft& draft, Emitter& emitter, Streams& streams);

// The part of a flat tensor that belongs to the replica that runs the program.
Operand own_part(const Operand& flat, int replicas);

// A flat tensor in consecutive parts of at most that size.
std::vector<Operand> slices_of(const Operand& flat, Bytes most);

}  // namespace pipefit
