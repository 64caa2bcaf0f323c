#pragma once

#include <string>

#include "ir/units.h"

namespace pipefit {

// The width of the terminal that this process's stderr ends up on, also through mpirun's
// forwarding; or 0 if it goes to a log.
int terminal_columns();

// The text that shows a run's progress: a bar that redraws itself on a terminal, or plain lines.
class Progress {
 public:
  Progress(int64_t total_steps, int columns, const char* unit = "step")
      : total_steps_(total_steps), columns_(columns), unit_(unit) {}

  void resume_after(int64_t step) { step_ = resumed_after_ = step; }

  // What to print after a step. Quick steps are not all shown, but the first and last are.
  std::string after_step(double loss, int64_t examples, Seconds seconds);

  // What to print for a line that is to stay.
  std::string aside(const std::string& line);

 private:
  std::string with_bar(const std::string& facts) const;

  int64_t total_steps_;
  int columns_;
  const char* unit_;
  bool bar_is_last_ = false;
  int64_t step_ = 0, resumed_after_ = 0;
  Seconds unshown_ = 0;
  // Sums that forget old steps.
  double recent_steps_ = 0, recent_examples_ = 0;
  Seconds recent_seconds_ = 0;
};

}  // namespace pipefit
