#pragma once

// One checkpoint's files. Every rank calls these together, and they throw AgreedError.

#include "launch/job/job_facts.h"
#include "launch/trainer.h"
#include "runtime/checkpoint/record.h"

namespace pipefit {

struct CheckpointLayout {
  WeightsLayout weights, optimizer;
};

// Into a new folder, and returns once all is on the disk. Rank 0 passes the record, and an idle
// rank no trainer.
void write_checkpoint(World& world, const std::string& folder, const CheckpointLayout& layout,
                      const RunRecord& record, Trainer* trainer);

// Each rank reads a share of the files. Returns what is wrong with them, or nothing.
std::string find_damage(World& world, const std::string& folder);

// An undamaged checkpoint, as a source of weights. Each rank opens its own.
class Checkpoint : public WeightSource {
 public:
  // Throws InputError if the job cannot go on from it. `others` gives the constants.
  Checkpoint(const std::string& folder, const Request& request, const JobFacts& job,
             const WeightSource& others);

  const RunRecord& record() const { return record_; }
  const std::string& warning() const { return warning_; }  // About a changed job, or empty.

  bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const override {
    return weights_.read(weight, offset, out) || others_.read(weight, offset, out);
  }

  // All but the weights, once the trainer has started from those.
  void restore(Trainer& trainer) const;

 private:
  RunRecord record_;
  std::string warning_;
  WeightFiles weights_;
  SafetensorsReader optimizer_;
  const WeightSource& others_;
};

}  // namespace pipefit
