#pragma once

#include <functional>
#include <optional>

#include "partition/plan.h"
#include "runtime/executor.h"
#include "runtime/weights/writer.h"

namespace pipefit {

// The examples of one step. A rank asks only for those of its replica, and the inputs of its stage.
struct Batch {
  int64_t size = 0;
  std::function<void(const std::string& input, int64_t example, std::span<std::byte> out)> read;
  Bindings dims;  // Those that it leaves out have their largest size.
};

// The same on every rank, but for the time.
struct StepResult {
  double loss = 0;
  double gradient_norm = 0;  // Before clipping.
  Seconds kernel_seconds = 0;
};

// Consecutive examples of a batch.
struct Share {
  int64_t first = 0;
  int64_t size = 0;

  // Part `index` of `parts`, in whole groups. They differ by at most one group, and the larger come
  // first.
  Share part(int index, int parts, int64_t group = 1) const;
};

// The stage of a rank, or none if the plan leaves it idle.
std::optional<StageId> stage_of_rank(const Plan& plan, Rank rank);

Placement placement_of(const Partition& partition, Rank rank);

// One rank's part of a training job. All that it is given must outlive it.
class Trainer {
 public:
  // Takes all the memory that the rank will ever use. It does not wait for other ranks.
  Trainer(const Plan& plan, const Job& job, Rank rank, Device& device, Transport& transport);

  // Rehearses each size of micro-batch in a full batch and in one of `short_batch` examples, then
  // makes the weights. No rank may take a step until all have done this.
  void start(int64_t short_batch = 0);

  // All ranks in use call this together.
  StepResult step(int64_t number, double learning_rate, const Batch& batch);

  // The weights that this rank answers for. Each belongs to exactly one rank.
  void save(const WeightsWriter& writer);

  const Program& program() const { return program_; }
  Executor& executor() { return executor_; }

 private:
  std::vector<Share> micro_batches_of(int64_t batch) const;
  void fill(const Port& port, int64_t step, std::span<const Share> shares, const Batch& batch);
  void write_floats(const Port& port, std::span<const double> values);

  const Job& job_;
  const Program& program_;
  Placement placement_;

  Executor executor_;
};

}  // namespace pipefit
