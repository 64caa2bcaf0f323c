#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/text.h"
#include "launch/commands/commands.h"
#include "launch/output.h"

namespace pipefit {
namespace {

constexpr int kColumns = 90, kMostRows = 32;

// Each column shows the task that runs at its middle. Where it can, the shortest task takes whole
// columns.
std::string timeline(const Study& study) {
  const Schedule& schedule = study.player.schedule();
  const auto stages = static_cast<int>(schedule.stages.size());
  const Seconds step = study.player.step_seconds();
  Seconds shortest = step;
  for (const Seconds seconds : study.times.chunks.front())
    shortest = seconds > 0 ? std::min(shortest, seconds) : shortest;
  const double each = std::min(3.0, std::floor(kColumns * shortest / step));
  const Seconds column = each >= 1 ? shortest / each : step / kColumns;

  std::string text;
  const int rows = std::min(stages, kMostRows);
  for (int row = 0; row < rows; ++row) {
    const StageId id = rows == stages ? row : row * (stages - 1) / (rows - 1);
    std::string cells(std::lround(step / column), '.');
    for (const PassTask& task : schedule.stages[id]) {
      const Seconds end = study.player.end_of(task);
      const Seconds start = end - study.times.chunks[task.chunk][task.pass];
      const int64_t last = std::min<int64_t>(std::lround(end / column), std::ssize(cells));
      for (int64_t i = std::lround(start / column); i < last; ++i)
        cells[i] = (task.chunk < stages ? "FBW" : "fbw")[task.pass];
    }
    text += fmt::format("  {:>4}  {}\n", id, cells);
  }
  return text +
         fmt::format(
             "\n  A row for each stage. F forward, B {}, . idle{}.\n",
             schedule.last_pass == kWeightPass ? "input gradients, W weight gradients" : "backward",
             schedule.chunk_count() > stages ? ".\n  The second chunk of a stage is in lower case"
                                             : "");
}

std::string as_text(const Study& study) {
  const Schedule& schedule = study.player.schedule();
  return fmt::format(
      "{} on {} with {}, simulated:\n\n{}\n"
      "Bubble: {:.4f} of the longest span of a stage ({:.6g}), {:.4f} of the step ({:.6g}).\n"
      "Peak activations: {} micro-batches of one stage{}.\n",
      schedule.name, counted(std::ssize(schedule.stages), "stage"),
      counted(schedule.micro_batches, "micro-batch", "micro-batches"), timeline(study),
      study.bubble(), study.longest_span, study.step_bubble(), study.player.step_seconds(),
      study.peak_activations,
      study.peak_slots > study.peak_activations
          ? fmt::format(", or {} with those that wait for their weight gradients", study.peak_slots)
          : "");
}

std::string as_json(const Study& study) {
  const Schedule& schedule = study.player.schedule();
  return fmt::format(
      "{{\"schedule\": \"{}\", \"stages\": {}, \"micro_batches\": {}, \"bubble\": {}, "
      "\"longest_span\": {}, \"step_bubble\": {}, \"step\": {}, \"peak_activations\": {}, "
      "\"peak_slots\": {}}}\n",
      schedule.name, schedule.stages.size(), schedule.micro_batches, study.bubble(),
      study.longest_span, study.step_bubble(), study.player.step_seconds(), study.peak_activations,
      study.peak_slots);
}

}  // namespace

ExitStatus simulate_command(const StudyQuestion& question, Format format, World& processes) {
  together(processes, [&] {
    if (processes.rank() > 0) return;
    const Study study = study_schedule(question);
    print_result(format == Format::kJson ? as_json(study) : as_text(study));
  });
  return kDone;
}

}  // namespace pipefit
