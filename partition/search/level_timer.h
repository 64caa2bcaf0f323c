#pragma once

#include "partition/search/levels.h"

namespace pipefit {

// Estimates the times of the levels that one stage may choose for one range of blocks. The
// pipeline and the weights must outlive it.
class LevelTimer {
 public:
  LevelTimer(const OpenPipeline& pipeline, StageId id, const RangeWeights& weights,
             BlockRange range, Rings rings);

  // Those of each micro-batch. `exposed` is the share of the shorter of copying and computing that
  // the longer does not hide.
  void time_tasks(Level& level, double exposed) const;

  // Those of a step's opening, sums and update. The tasks must have been timed.
  void time_closing(Level& level) const;

 private:
  const OpenPipeline& pipeline_;
  const OpenStage& stage_;
  const RangeWeights& weights_;
  bool is_first_;
  Seconds in_ = 0, out_ = 0;
};

}  // namespace pipefit
