#pragma once

#include <list>
#include <map>
#include <vector>

#include "partition/search/offload.h"
#include "partition/search/recompute.h"

namespace pipefit {

// What the packed arena has shown of a stage's estimate.
struct Correction {
  // It starts out hopeful, so that no plan is passed over that would fit.
  double factor = 0.85;  // On the activations.
  Bytes offset = 0;
};

// A stage whose devices are chosen, and whose blocks are not yet. The search takes each chunk of a
// folded pipeline for a stage, with a portion of the device.
struct OpenStage {
  StageDevice device;
  const TimeProfile* times = nullptr;
  Link before, after, ring;  // To its neighbours, and among its replicas.
  int in_flight = 1;
  double portion = 1;  // Of the device, and so of the two rooms.
  Bytes workspace = 0;
  Bytes room = 0;       // For the arena, without the workspace.
  Bytes host_room = 0;  // For each replica.
  Correction correction;
};

struct OpenPipeline {
  const Problem* problem = nullptr;
  const WeightProfile* weights = nullptr;
  Recomputer* recomputer = nullptr;
  Seating seating;  // For each of `stages`.
  std::vector<OpenStage> stages;
  int micro_batches = 1;
  ScheduleKind schedule = ScheduleKind::k1F1B;
  Recompute recompute = Recompute::kAuto;
  Offload offload = Offload::kNever;
  bool pressed = false;  // Set once some range of blocks has not fitted as it is.

  int replicas() const { return static_cast<int>(seating.front().size()); }
  int stage_count() const { return static_cast<int>(stages.size()); }
  bool is_folded() const { return traits_of(schedule).fold != Fold::kStraight; }
  int real_stage_count() const { return stage_count() / (is_folded() ? 2 : 1); }
  StageId home(StageId id) const { return traits_of(schedule).home(id, real_stage_count()); }

  // Gives each device an equal part of its host's budget. At first, each stage may take it all.
  void share_hosts_equally();
};

// What the search starts with: the schedule that the overrides name for training, or else 1F1B.
ScheduleKind first_schedule(const Problem& problem, const Overrides& overrides);

// About the least that a step can take under that schedule, for each second that it takes under
// 1F1B.
double hope_of(ScheduleKind schedule, int stages, int micro_batches);

// Makes each profile of a problem once. They stay where they are.
class Profiles {
 public:
  explicit Profiles(const Problem& problem)
      : problem_(problem), keepings_(problem), weights_(problem) {}

  OpenPipeline pipeline(const Seating& seating, int micro_batches, const Overrides& overrides);

  // No plan of that pipeline has a shorter step under 1F1B.
  Seconds least_step_seconds(const Seating& seating, int micro_batches);

 private:
  const TimeProfile& times(int64_t examples, const DeviceKind& kind);

  const Problem& problem_;
  Keepings keepings_;
  WeightProfile weights_;
  std::map<int64_t, Recomputer> recomputers_;
  std::map<int64_t, std::list<std::pair<DeviceKind, TimeProfile>>> times_;
};

}  // namespace pipefit
