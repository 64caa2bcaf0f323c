#pragma once

#include <optional>

#include "launch/feed.h"
#include "launch/station.h"
#include "launch/trainer.h"

namespace pipefit {

// One rank's way through the steps of a job, on a dataset. Every rank makes one and starts it at
// the same time, also those that the plan leaves idle. Those two calls throw AgreedError.
class RankRun {
 public:
  // Plans. If the job does not fit, the error is the report.
  RankRun(const Request& request, const Dataset& data, const Order& order, World& world);

  // Takes the device's memory, and makes the weights.
  void start();

  const Report& report() const { return station_.report; }

  // The rank that reports progress: the first one in use.
  Rank reporter() const { return station_.plan().partition.stages.front().ranks.front(); }

  Trainer* trainer() { return trainer_ ? &*trainer_ : nullptr; }  // Null on an idle rank.

  struct Step {
    StepResult result;
    int64_t examples = 0;
    Seconds seconds = 0;
  };

  // Not on an idle rank.
  Step step(int64_t number, double learning_rate);

 private:
  const Dataset& data_;
  Order order_;
  World& world_;
  Station station_;
  std::optional<Trainer> trainer_;
  std::optional<Feed> feed_;
};

}  // namespace pipefit
