#pragma once

#include <cmath>
#include <functional>
#include <optional>

#include "launch/evaluation.h"
#include "launch/loss_scale.h"
#include "partition/plan.h"
#include "runtime/executor.h"
#include "runtime/weights/source.h"

namespace pipefit {

// The examples of one step. A rank asks only for those of its replica, and the inputs of its stage.
// `out` has the size of one example at `dims`.
struct Batch {
  int64_t size = 0;
  std::function<void(const std::string& input, int64_t example, std::span<std::byte> out)> read;
  Bindings dims;  // Those that it leaves out have their largest size.

  // For a model with outputs: what the host made of them. `read` also gives their gradients.
  double loss = 0;
};

// The same on every rank, but for the time.
struct StepResult {
  double loss = 0;
  double gradient_norm = 0;  // Before clipping.
  Seconds kernel_seconds = 0;
  std::optional<double> loss_scale;  // In float16.
  int skipped_in_a_row = 0;          // With this one.

  bool is_finite() const { return std::isfinite(loss) && std::isfinite(gradient_norm); }
};

// What a trainer carries from step to step, besides tensors. The same on every rank.
struct Counters {
  int64_t skipped_steps = 0;  // The optimizer does not count those.
  LossScale loss_scale;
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

// If not, only a trial leaves whole gradients.
bool steps_leave_gradients(const Program& program);

// One rank's part of a job. All that it is given must outlive it.
//
// All ranks in use call step(), diagnose(), trial() and evaluate() together, with batches of the
// same sizes. A batch has 1 to job.batch examples and sizes in the job's ranges. Otherwise every
// rank throws InputError before anything runs, and can go on with another. The model's own
// conditions are for the caller to check, with SizeRules. An error from Batch::read also leaves
// this rank as it was, but other ranks may be waiting for it.
class Trainer {
 public:
  // Takes all the memory that the rank will ever use. It does not wait for other ranks.
  Trainer(const Plan& plan, const Job& job, Rank rank, Device& device, Transport& transport);

  // Rehearses each size of micro-batch in a full batch and in one of `short_batch` examples. Then
  // reads this stage's weights from `source`; those that it lacks start as their initializers say.
  // No rank may take a step until all have done this.
  void start(const WeightSource* source = nullptr, int64_t short_batch = 0);

  // A step whose result is not finite changes nothing. In float16, a batch whose gradients overflow
  // is first run again at half the loss scale, for as long as that may help.
  StepResult step(int64_t number, double learning_rate, const Batch& batch);

  // For a model with outputs: the tasks before the pause. If the next call is step(), or trial() if
  // that is the occasion, it must be for the same batch, and goes on from there.
  enum class Occasion { kStep, kTrial, kEvaluation };
  void forward(Occasion occasion, int64_t number, const Batch& batch);

  // After that: puts this rank's rows of an output in their place among the whole batch's.
  void read_output(size_t place, const Batch& batch, std::span<std::byte> rows) const;

  // After such a step: see find_first_non_finite().
  std::string diagnose(int64_t number, const Batch& batch);

  // "step 7, task backward, micro-batch 3". Any thread may ask.
  std::string doing_in_step(int64_t number) const;

  bool has_just_skipped() const { return skipped_in_a_row_ > 0; }
  Counters& counters() { return counters_; }

  // The loss and gradients of a step with dropout off. It changes no weight, optimizer state,
  // running average or counter.
  StepResult trial(const Batch& batch);

  // The same on every rank. It changes nothing that a later step reads.
  EvaluationTotals evaluate(const Batch& batch);

  // All that this rank may ask a Batch for, in training or in evaluation.
  bool reads(std::string_view input) const;
  Share share_of(int64_t examples) const;

  // The weights that this rank holds, and whether it is the one rank that answers for one of them.
  const std::vector<StoredWeight>& weights() const { return program_.weights; }
  bool answers_for(const StoredWeight& weight) const {
    return weight.owned && placement_.replica == 0;
  }

  // The bytes of one of those from `offset` on, in whole elements.
  void read_weight(const StoredWeight& weight, Bytes offset, std::span<std::byte> out);

  // Likewise its gradient, from the latest trial, or step if steps_leave_gradients(), until the
  // next evaluation. A weight has one unless its `gradient.buffer` is kNone.
  void read_gradient(const StoredWeight& weight, Bytes offset, std::span<std::byte> out);

  int replica() const { return placement_.replica; }
  const Program& program() const { return program_; }
  Executor& executor() { return executor_; }

 private:
  enum class Gradients { kGone, kPartial, kWhole };

  void load_weight(const StoredWeight& weight, const WeightSource* source);
  std::vector<Share> micro_batches_of(int64_t batch) const;
  void check(const Batch& batch, std::string_view what) const;
  std::vector<Bindings> load(Executor& executor, int64_t step, double learning_rate,
                             const Batch& batch,
                             Executor::Portion portion = Executor::Portion::kWhole);
  void write_loss_scale(double scale);
  StepResult run_scaled(LossScale& scale, double host_loss, Occasion occasion,
                        const std::function<Seconds(Executor::Portion)>& run);

  Job job_;
  const Program& program_;
  Placement placement_;
  int64_t updates_ = 0;  // Since the start.
  int skipped_in_a_row_ = 0;
  bool started_ = false;
  std::optional<Occasion> paused_;
  Gradients gradients_ = Gradients::kGone;
  Counters counters_;
  double gradient_scale_ = 1;  // What the stored gradients are multiplied by.

  Executor executor_;
  std::optional<Executor> evaluator_;
};

}  // namespace pipefit
