#pragma once

// The groups of flags that the commands share with the libraries. A bad value throws InputError.

#include <string>
#include <utility>
#include <vector>

#include "launch/job/options.h"
#include "partition/schedule/kinds.h"

namespace CLI {
class App;
}

namespace pipefit {

inline constexpr int64_t kMostSteps = int64_t{1} << 36;
inline constexpr int kMostCount = 1 << 20;

inline constexpr const char* kJobGroup = "Job (decides the numbers)";

// After those that are given.
template <class Target>
auto schedule_choices(std::vector<std::pair<std::string, Target>> choices = {}) {
  choices.reserve(choices.size() + kSchedules.size());
  for (const ScheduleTraits& traits : kSchedules) choices.emplace_back(traits.name, traits.kind);
  return choices;
}

void add_job_flags(CLI::App& app, JobOptions& options);
void add_weights_flag(CLI::App& app, JobOptions& options);
void add_training_flags(CLI::App& app, JobOptions& options);
void add_device_flags(CLI::App& app, JobOptions& options);
void add_timeout_flag(CLI::App& app, JobOptions& options);
void add_calibration_flags(CLI::App& app, JobOptions& options);
void add_plan_flag(CLI::App& app, JobOptions& options);
void add_save_flag(CLI::App& app, JobOptions& options);
void add_report_flag(CLI::App& app, JobOptions& options);
void add_saving_flags(CLI::App& app, SavingOptions& saving);

}  // namespace pipefit
