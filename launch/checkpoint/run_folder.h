#pragma once

#include "launch/checkpoint/checkpoint.h"
#include "runtime/checkpoint/shelf.h"

namespace pipefit {

// What --out names: the checkpoints, and in the end the model. Every rank has one, also if it is
// idle, and all call it together. It throws AgreedError. The world and the request must outlive it.
class RunFolder {
 public:
  // Claims the folder, and finds the checkpoint to resume from. It changes nothing that is there.
  // `weights` are those that a new run starts from, and are needed only until begin().
  RunFolder(World& world, const Request& request, const SavingOptions& options, const JobFacts& job,
            const WeightSource& weights, const std::vector<std::string>& class_names = {});

  const WeightSource& weights() const { return resumed_ ? *resumed_ : weights_; }
  std::optional<int64_t> saved_step() const { return saved_step_; }  // At first, the resumed one.
  const std::string& warnings() const { return warnings_; }          // A line each.

  // Makes sure that the disk has room for the model and for that many more saves.
  void reserve(int64_t saves);

  // Once the trainer has started from weights(). An idle rank passes null, here and below.
  void begin(Trainer* trainer);

  // Does nothing if that step is saved already. Returns the checkpoint's path. After an error the
  // older checkpoints are as they were, and it may be called again.
  std::string save(int64_t step, const JobFacts& job, Trainer* trainer);

  // For an error message: a line that names the newest checkpoint, if there is one.
  std::string way_back() const;

  // For a run that stops early, so that the model of an earlier one does not pass as its result.
  void set_old_model_aside();

  // Writes model.safetensors, once, and returns its path.
  std::string finish(Trainer* trainer);

 private:
  void find_checkpoint(const JobFacts& job);
  void publish(int64_t step, const JobFacts& job, Trainer* trainer);

  World& world_;
  const Request& request_;
  SavingOptions options_;
  const WeightSource& weights_;
  CheckpointLayout layout_;
  bool spans_hosts_ = false;
  std::string warnings_;
  std::vector<int64_t> damaged_;
  std::optional<Checkpoint> resumed_;
  std::optional<int64_t> saved_step_;

  // On rank 0.
  std::optional<Shelf> shelf_;
  std::optional<PendingFolder> model_;
};

}  // namespace pipefit
