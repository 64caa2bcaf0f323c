#pragma once

#include <string>
#include <vector>

#include "partition/plan.h"

namespace pipefit {

// A job and its devices.
struct Question {
  Job job;
  Cluster cluster;
  std::vector<DeviceGroup> devices;  // The cluster as a list, if it can be written as one.
  Host host;
  Overrides overrides;
};

struct Advice {
  std::string text;
  std::vector<std::string> flags;  // To append to the command.
  bool changes_numbers = false;
};

// As --dim takes it: "64", "16..1024" or "32,64".
std::string range_text(const SizeRange& range);

// For a plan that does not fit: changes that were each planned and found to fit. For one
// that fits: what smaller norm groups would gain, if they were planned and found to be faster.
std::vector<Advice> advise(const TrainingGraph& training, const Question& question,
                           const Plan& plan);

}  // namespace pipefit
