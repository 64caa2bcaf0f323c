#pragma once

#include <vector>

#include "partition/cost.h"
#include "partition/partition.h"

namespace pipefit {

// Amounts that each belong to a pair of blocks, with sums over ranges in constant time.
class PairSums {
 public:
  explicit PairSums(int blocks) : size_(blocks + 1), sums_(static_cast<size_t>(size_) * size_) {}

  void add(int first, int second, Bytes amount) {
    sums_[(first + 1) * size_ + second + 1] += amount;
  }
  void finish();  // After the last add(), before the first sum().
  Bytes sum(BlockRange first, BlockRange second) const;

 private:
  int size_;
  std::vector<Bytes> sums_;
};

// The memory of any range of blocks, for one size of micro-batch. Activations are an estimate: only
// packing gives the true figure.
class MemoryProfile {
 public:
  MemoryProfile(const Problem& problem, int64_t examples);

  // A weight that several of the blocks use counts once.
  Bytes weights(BlockRange range) const { return weights_.sum(range, range); }
  Bytes trainable(BlockRange range) const { return trainable_.sum(range, range); }

  // The forward values that come from earlier blocks, and those that go on to later ones.
  Bytes entering(BlockRange range) const { return hops_.sum({0, range.begin}, range); }
  Bytes leaving(BlockRange range) const { return hops_.sum(range, {range.end, blocks_}); }

  // Of those, the ones whose gradients go back the same way.
  Bytes gradients_out(BlockRange range) const { return returns_.sum({0, range.begin}, range); }
  Bytes gradients_in(BlockRange range) const { return returns_.sum(range, {range.end, blocks_}); }

  // What the blocks before `block` keep for the backward pass.
  Bytes kept_before(int block) const { return kept_before_[block]; }

  // The most that is live while `block` runs, in either pass, if nothing is recomputed.
  Bytes peak(int block) const { return peaks_[block]; }

 private:
  void add_weights(const Problem& problem);
  void add_activations(const Problem& problem, const Bindings& sizes);

  int blocks_;
  PairSums weights_, trainable_, hops_, returns_;
  std::vector<Bytes> kept_before_, peaks_;
};

// The time of any range of blocks, for one size of micro-batch on one kind of device.
class TimeProfile {
 public:
  TimeProfile(const Problem& problem, int64_t examples, const DeviceKind& device);

  Seconds forward(BlockRange range) const { return forward_[range.end] - forward_[range.begin]; }
  Seconds both(BlockRange range) const { return both_[range.end] - both_[range.begin]; }

 private:
  std::vector<Seconds> forward_{0}, both_{0};  // Of all blocks before each one.
};

}  // namespace pipefit
