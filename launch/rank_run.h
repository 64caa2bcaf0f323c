#pragma once

#include <optional>

#include "launch/feed.h"
#include "launch/files/trace.h"
#include "launch/station.h"
#include "launch/trainer.h"

namespace pipefit {

// What a run reads. It has data to train on, to evaluate on, or both.
struct RunData {
  const Dataset* training = nullptr;
  Order order;  // Of the training data.
  const Dataset* evaluation = nullptr;
};

// One rank's way through the steps of a job. Every rank makes one at the same time, also those that
// the plan leaves idle, and likewise calls start(), check_evaluation_data(), work() and repeat().
// Those throw AgreedError.
class RankRun {
 public:
  // Plans. If the job does not fit, the error is the report.
  RankRun(const Request& request, const RunData& data, World& world)
      : RankRun(request, request.question, data, world) {}
  RankRun(const Request& request, const Question& question, const RunData& data, World& world);

  // Reads a share of the evaluation data, so that a bad record does not cost a run.
  void check_evaluation_data();

  // Takes the device's memory, and reads or makes the weights.
  void start() { start(*request_.weights.source); }
  void start(const WeightSource& weights);

  // Runs `task` on the ranks in use, while idle ones wait. An AgreedError from it must be one that
  // all ranks in use meet at the same point; then the idle ones throw it too.
  void work(const std::function<void()>& task);

  // Like work(), for task(first) to task(last). It ends early once a task returns false, or within
  // a fraction of a second of a stop signal to any rank. Returns the number of the last task run.
  int64_t repeat(int64_t first, int64_t last, const std::function<bool(int64_t)>& task);
  bool is_stopping() const { return is_stopping_; }  // Alike on all ranks.

  const Report& report() const { return *station_.report; }

  // The rank that reports progress: the first one in use.
  Rank reporter() const { return station_.plan().partition.stages.front().ranks.front(); }

  Trainer* trainer() { return trainer_ ? &*trainer_ : nullptr; }  // Null on an idle rank.
  Device& device() const { return *station_.device; }             // Of a rank in use.

  // All ranks call these, to write a trace of the steps between them. An empty path writes none.
  void begin_trace(const std::string& path);
  void end_trace();

  struct Step {
    StepResult result;
    int64_t examples = 0;
    Seconds seconds = 0;
  };

  // These two are for a task.
  Step step(int64_t number, double learning_rate);
  std::string diagnose(int64_t number);

  // All ranks call it, and go once through the evaluation data. Those in use get the result, unless
  // a signal stops it. `after_batch` gets the loss so far.
  std::optional<EvaluationResult> evaluate(
      const std::function<void(const Step&)>& after_batch = {});

 private:
  Batch checked(Feed& feed, int64_t number, std::string_view name) const;

  const Request& request_;
  RunData data_;
  World& world_;
  Station station_;
  std::optional<Trainer> trainer_;
  std::optional<Feed> training_feed_, evaluation_feed_;
  std::optional<Trace> trace_;
  std::string trace_path_;
  bool is_stopping_ = false;
};

}  // namespace pipefit
