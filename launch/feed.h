#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "launch/trainer.h"
#include "runtime/data/dataset.h"
#include "runtime/data/options.h"
#include "runtime/data/order.h"

namespace pipefit {

// What --data names: a file, a folder or "synthetic". The ranks of a process share one Dataset.
// Both throw InputError if the model cannot use it.
std::unique_ptr<Dataset> open_training_data(const std::string& path, const DataOptions& options,
                                            const Model& model, const Job& job,
                                            const KnownClasses& known = {});

// Of data that has both, this takes the part for evaluation.
std::unique_ptr<Dataset> open_evaluation_data(const std::string& path, const DataOptions& options,
                                              const Model& model, const Job& job,
                                              const KnownClasses& known = {});

// The part of each batch that is worth reading ahead. The rest is read if it is asked for.
struct Demand {
  std::function<bool(const std::string& input)> reads;  // If empty, all inputs.
  std::function<Share(int64_t batch)> share;            // If empty, all examples.
};

Demand demand_of(const Trainer& trainer);  // The trainer must outlive the Feed.

// One rank's batches, which a thread of its own reads a few steps ahead. A batch is a function of
// the data, the order and the step, so ranks agree on its sizes without talking.
class Feed {
 public:
  // For training, with augmentation.
  Feed(const Dataset& data, const Order& order, Demand demand = {});

  // For evaluation: steps 1 to steps_per_epoch() give each example once, in order and as it is.
  // They may be gone through any number of times.
  Feed(const Dataset& data, int64_t batch, Demand demand = {});

  ~Feed();

  int64_t steps_per_epoch() const { return order_.steps_per_epoch(); }

  // Steps count from 1, and may be asked for in any order. A bad record throws here, at the step
  // that needs it. The batch stays valid while the dataset lives.
  Batch batch(int64_t step);

 private:
  struct Prepared;

  Feed(const Dataset& data, const Order& order, DataUse use, Demand demand);
  void prepare(int64_t step, Prepared& prepared) const;
  void work();

  const Dataset& data_;
  const Order order_;
  const DataUse use_;
  const Demand demand_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t first_ = 0;  // The step at the front of `ready_`. 0 until one is asked for.
  std::deque<std::shared_ptr<const Prepared>> ready_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace pipefit
