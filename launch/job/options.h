#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/job.h"
#include "models/distillation.h"
#include "partition/overrides.h"
#include "runtime/data/options.h"
#include "runtime/transport/world.h"

namespace pipefit {

enum class Calibrate { kNever, kCached, kAnew };

// What to plan, as the user said it.
struct JobOptions {
  std::string model;
  std::string weights;   // To start from, in place of the model's own.
  Job job{.batch = 16};  // Its dims, peak rate, weight decay and norm group come from those below.
  std::vector<std::string> dims;
  std::vector<std::string> frozen, parameter_groups;  // See parameters.h.
  std::optional<double> learning_rate, weight_decay;
  std::optional<int64_t> norm_group;
  std::optional<Distillation> distillation;

  std::string devices;  // A list, a cluster file or "auto". If empty, the saved plan's, or auto.
  std::optional<int> nodes;
  std::optional<Bytes> host_memory;
  std::optional<int> threads;
  Calibrate calibrate = Calibrate::kNever;
  Overrides overrides;
  Seconds timeout = kUsualTimeout;

  std::string plan;    // A saved plan to follow.
  std::string save;    // Where to save the plan.
  std::string report;  // Where to write it as a web page.
};

// Where a run keeps its checkpoints and its model.
struct SavingOptions {
  std::string out;  // If empty, it keeps nothing.
  std::optional<int64_t> every;
  int keep = 2;
  bool resume = false, overwrite = false;
};

// How long to train on what, and what to keep.
struct RunOptions {
  std::string data;
  DataOptions data_options;
  bool shuffle = true;
  std::optional<int64_t> steps;
  std::optional<int64_t> epochs;
  std::string eval_data;
  std::optional<int64_t> eval_every;
  std::string log;
  SavingOptions saving;
  std::string trace;
  int64_t traced_steps = 3;
};

}  // namespace pipefit
