#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "partition/lower/lower.h"
#include "partition/search/balance.h"
#include "partition/search/correction.h"
#include "partition/search/estimate.h"
#include "partition/search/grids.h"
#include "partition/search/polish.h"
#include "partition/search/search.h"
#include "partition/search/slots.h"

namespace pipefit {
namespace {

// Lowering is the costly part of the search, so a large graph gets fewer. While nothing has fitted,
// it may overdraw.
constexpr int64_t kNodesToLower = 80'000;
constexpr int kLeastLowerings = 3, kMostLowerings = 96, kOverdraft = 12;
constexpr int kMostAttempts = 7;   // With one pipeline.
constexpr int kMostFinalists = 8;  // That fit, and are about as fast as the best.

// How far below its estimate a step may turn out, before and after the cuts are refined.
constexpr double kHopeOfBalance = 0.94, kHopeOfRefined = 0.993;

// If the hopeful estimates all fail, no plan that is this many times slower is worth a search.
constexpr double kHopeless = 64;

// A small graph's best few plans are polished, and so the search looks further for them.
constexpr double kWorthPolishing = 1.1, kHopeOfOffloading = 0.9;
constexpr int kMostFinalistsToPolish = 32;
// The room for copies is seldom all in use when the activations peak.
constexpr double kHopeOfStreaming = 0.75;

// The search for other schedules starts from a plan that fits, and may take this much.
constexpr int kNodesToBalance = 150'000, kLeastBalances = 8, kMostBalances = 400;
constexpr double kLoosestArena = 1.05;  // Over its live peak, under a schedule that nobody named.

// Two chunks do not lend each other their slots, which can leave much of an arena empty.
bool packs_tightly(const Plan& plan) {
  return std::ranges::all_of(plan.programs, [&](const Program& program) {
    return program.arena_bytes <= kLoosestArena * plan.stages[program.stage].live_peak;
  });
}

struct Candidate {
  const Seating* seating = nullptr;
  int micro_batches = 1;
  ScheduleKind schedule = ScheduleKind::k1F1B;
  // A pipeline is first searched without offloading, whose cost the levels judge only roughly.
  Offload offload = Offload::kNever;
  bool has_twin = false;
  std::unique_ptr<OpenPipeline> pipeline;
  std::vector<Level> levels;  // None until it is balanced.
  bool is_refined = false;
  int attempts = 0, failures = 0;

  double price() const { return offload == Offload::kAuto ? kPriceOfOffloading : 1; }
};

// Best first. A candidate is ranked by a bound on its step time, then by the estimates of its
// balance and of its refined cuts, and is lowered only if that still puts it first.
class Search {
 public:
  Search(const Problem& problem, const Overrides& overrides, Seconds to_beat, Care care)
      : problem_(problem),
        overrides_(overrides),
        profiles_(problem),
        to_beat_(to_beat),
        polisher_(problem, overrides, care),
        lowerings_left_(std::clamp<int>(kNodesToLower / problem.training.graph.node_count(),
                                        kLeastLowerings, kMostLowerings)) {}

  Found run() && {
    const std::vector<Grid> grids = grids_to_try(problem_, overrides_);
    const ScheduleKind schedule = first_schedule(problem_, overrides_);
    for (const Grid& grid : grids) {
      for (const int count : grid.micro_batches) add({&grid.ranks, count, schedule});
    }
    work();
    if (lowerings_left_ <= 0 && misses_ > std::ssize(outcomes_) / 2) return std::move(found_);
    for (const auto& [key, candidate] : queue_) note(candidate, key);
    for (const auto& [pipeline, seconds] : hopes_)
      found_.leads.push_back({*pipeline.first, pipeline.second, seconds});
    return std::move(found_);
  }

  std::optional<Plan> follow(const std::vector<Lead>& leads) && {
    balances_left_ = std::clamp<int>(kNodesToBalance / problem_.training.graph.node_count(),
                                     kLeastBalances, kMostBalances);
    overdraft_ = 0;
    if (!polisher_.is_affordable()) lowerings_left_ = (lowerings_left_ + 1) / 2;
    for (const auto& [seating, count, seconds] : leads) {
      const auto stages = static_cast<int>(seating.size());
      for (const ScheduleKind kind : {ScheduleKind::kZbV, ScheduleKind::kZbAuto,
                                      ScheduleKind::kVHalf, ScheduleKind::kInterleaved}) {
        if (stages > 1 && traits_of(kind).chunks(stages) <= problem_.chain.size())
          queue_.emplace(seconds * hope_of(kind, stages, count), Candidate{&seating, count, kind});
      }
    }
    work();
    return std::move(found_.plan);
  }

 private:
  void work() {
    while (!queue_.empty() && queue_.begin()->first < horizon() &&
           finalists_ < (polishes() ? kMostFinalistsToPolish : kMostFinalists) &&
           lowerings_left_ + (found_.plan ? 0 : overdraft_) > 0) {
      auto first = queue_.extract(queue_.begin());
      Candidate& candidate = first.mapped();
      if (candidate.levels.empty()) {
        if (balances_left_-- > 0) balance(std::move(candidate), first.key());
      } else if (!std::exchange(candidate.is_refined, true)) {
        const Seconds estimate = Estimator(*candidate.pipeline).refine(candidate.levels);
        rank(std::move(candidate), estimate);
      } else {
        try_out(std::move(candidate));
      }
    }
    if (polishes()) {
      for (Plan& plan : polisher_.polished(horizon())) offer(std::move(plan));
    }
  }

  void note(const Candidate& candidate, Seconds seconds) {
    Seconds& hope =
        hopes_.try_emplace({candidate.seating, candidate.micro_batches}, seconds).first->second;
    hope = std::min(hope, seconds);
  }

  // A plan that uses no lever has nothing to gain, and little to fear from one that does.
  bool polishes() const {
    const auto is_free = [](const Stage& stage) {
      return stage.levers.dropped.empty() && stage.levers.offloaded.empty();
    };
    return polisher_.is_affordable() && found_.pressed &&
           !(found_.plan && std::ranges::all_of(found_.plan->partition.stages, is_free));
  }

  Seconds horizon() const { return to_beat_ * (polishes() ? kWorthPolishing : 1); }

  bool is_acceptable(const Plan& plan) const {
    return overrides_.schedule || plan.partition.schedule == ScheduleKind::k1F1B ||
           packs_tightly(plan);
  }

  void offer(Plan plan) {
    if (const Seconds price = price_of(plan); price < to_beat_ && is_acceptable(plan)) {
      to_beat_ = price;
      found_.plan = std::move(plan);
    }
  }

  void add(Candidate candidate) {
    const Seating& seating = *candidate.seating;
    const Seconds bound = profiles_.least_step_seconds(seating, candidate.micro_batches) *
                          hope_of(candidate.schedule, std::ssize(seating), candidate.micro_batches);
    queue_.emplace(bound, std::move(candidate));
  }

  // When lowerings run short, it is better to make one pipeline fit than to hope for the next.
  void rank(Candidate candidate, Seconds estimate) {
    estimate *= candidate.price();
    least_estimate_ = std::min(least_estimate_, estimate);
    const bool is_urgent = candidate.failures > 0 && !found_.plan && lowerings_left_ <= 0;
    const double hope = is_urgent ? 0 : candidate.is_refined ? kHopeOfRefined : kHopeOfBalance;
    if (polishes() && candidate.offload == Offload::kAuto) estimate *= kHopeOfOffloading;
    queue_.emplace(hope * estimate, std::move(candidate));
  }

  // A candidate that cannot meet the deadline of the day comes back when that has passed.
  void balance(Candidate candidate, Seconds bound) {
    if (!candidate.pipeline) {
      Overrides overrides = overrides_;
      overrides.offload = candidate.offload;
      overrides.schedule = candidate.schedule;
      candidate.pipeline = std::make_unique<OpenPipeline>(
          profiles_.pipeline(*candidate.seating, candidate.micro_batches, overrides));
      if (polisher_.is_affordable() && candidate.offload == Offload::kAuto) {
        for (OpenStage& stage : candidate.pipeline->stages)
          stage.correction.factor = kHopeOfStreaming;
      }
    }
    OpenPipeline& pipeline = *candidate.pipeline;
    const Seconds deadline = std::min(horizon(), std::max(1.15 * bound, least_estimate_));
    std::optional<std::vector<Level>> levels = fastest_balance(pipeline, deadline);
    if (levels && !fit_their_hosts(pipeline, *levels)) {
      pipeline.share_hosts_equally();
      levels = fastest_balance(pipeline, deadline);
    }
    add_twin(candidate);
    if (!levels) {
      const bool is_pressed = pipeline.pressed;
      if (candidate.attempts == 0) candidate.pipeline.reset();
      if (deadline < std::min(horizon(), kHopeless * least_estimate_))
        queue_.emplace(deadline, std::move(candidate));
      else if (candidate.offload == overrides_.offload || !is_pressed)
        note(candidate, deadline);
      return;
    }

    const auto offloads = [](const Level& level) { return level.offloading.any(); };
    if (candidate.offload == Offload::kAuto && std::ranges::none_of(*levels, offloads)) return;
    candidate.levels = std::move(*levels);
    candidate.is_refined = pipeline.stage_count() == 1;
    const Seconds estimate = Estimator(pipeline).step_seconds(candidate.levels);
    rank(std::move(candidate), estimate);
  }

  // The same pipeline with offloading, and with what is known of its estimates. A twin that finds
  // no use for that is dropped, so the first lowering that does not fit makes another.
  void add_twin(Candidate& candidate) {
    if (!candidate.pipeline->pressed) return;
    found_.pressed = true;
    if (candidate.offload == overrides_.offload || std::exchange(candidate.has_twin, true)) return;
    Candidate twin{candidate.seating, candidate.micro_batches, candidate.schedule, Offload::kAuto};
    if (candidate.attempts > 0) {
      twin.pipeline = std::make_unique<OpenPipeline>(*candidate.pipeline);
      twin.pipeline->offload = Offload::kAuto;
      twin.attempts = candidate.attempts;
    }
    add(std::move(twin));
  }

  void try_out(Candidate candidate) {
    OpenPipeline& pipeline = *candidate.pipeline;
    const Partition partition = partition_of(pipeline, candidate.levels);
    const auto known = std::ranges::find(outcomes_, partition, &Outcome::partition);
    const bool is_new = known == outcomes_.end();
    const Outcome& outcome = is_new ? lower_new(partition, pipeline) : *known;
    const bool fits = outcome.fits(pipeline);
    if (fits) note(candidate, outcome.step_seconds);
    correct(pipeline, candidate.levels, outcome, candidate.failures);
    if (!fits && candidate.failures++ == 0) candidate.has_twin = false;
    pipeline.pressed |= !fits;
    // One that fits may have room to spare for quicker levels.
    if (++candidate.attempts == kMostAttempts || (fits && (!is_new || !pipeline.pressed))) return;
    add_twin(candidate);
    if (!fits && keep_cuts(candidate, outcome)) {
      const Seconds estimate = Estimator(pipeline).step_seconds(candidate.levels);
      rank(std::move(candidate), estimate);
      return;
    }
    candidate.levels.clear();
    add(std::move(candidate));
  }

  // A correction holds best for the range that it came from. So after two failures, or once
  // lowerings run short, only the stages that failed change their levels.
  bool keep_cuts(Candidate& candidate, const Outcome& outcome) const {
    if (!outcome.fits_hosts || (candidate.failures < 2 && lowerings_left_ > kMostAttempts))
      return false;
    OpenPipeline& pipeline = *candidate.pipeline;
    for (StageId id = 0; id < pipeline.stage_count(); ++id) {
      if (outcome.fits(pipeline, id)) continue;
      const std::optional<Level> level = cheapest_level(pipeline, id, candidate.levels[id].range);
      if (!level) return false;
      candidate.levels[id] = *level;
    }
    return true;
  }

  const Outcome& lower_new(const Partition& partition, const OpenPipeline& pipeline) {
    --lowerings_left_;
    Plan plan = lower(problem_, partition);
    const Outcome& outcome = outcomes_.emplace_back(plan);
    if (plan.fits() && partition.schedule == ScheduleKind::kZbAuto) {
      std::optional<Plan> roomier = with_spare_slots(problem_, plan);
      if (roomier && is_acceptable(*roomier) && price_of(*roomier) < price_of(plan))
        plan = std::move(*roomier);
    }
    polisher_.shortlist(plan);
    misses_ += outcome.fits(pipeline) ? 0 : 1;
    if (!outcome.fits(pipeline)) return outcome;
    finalists_ = price_of(plan) < 0.99 * to_beat_ ? 1 : finalists_ + 1;
    offer(std::move(plan));
    return outcome;
  }

  const Problem& problem_;
  const Overrides& overrides_;
  Profiles profiles_;
  std::multimap<Seconds, Candidate> queue_;
  std::vector<Outcome> outcomes_;
  Found found_;
  Seconds to_beat_;
  Polisher polisher_;
  Seconds least_estimate_ = kEndless;
  int lowerings_left_;
  int finalists_ = 0, misses_ = 0;
  int overdraft_ = kOverdraft;
  int balances_left_ = std::numeric_limits<int>::max();
  // By grid and micro-batches. The grids lie side by side, so the order is the same everywhere.
  std::map<std::pair<const Seating*, int>, Seconds> hopes_;
};

}  // namespace

Found fastest_plan(const Problem& problem, const Overrides& overrides, Seconds to_beat, Care care) {
  Found found = Search(problem, overrides, to_beat, care).run();
  // The two take different paths, and must agree on what fits.
  if (found.plan || to_beat < kEndless ||
      !Polisher(problem, overrides, Care::kFull).is_affordable())
    return found;
  return Search(problem, overrides, to_beat, care == Care::kFull ? Care::kQuick : Care::kFull)
      .run();
}

Plan with_best_schedule(const Problem& problem, const Overrides& overrides, Found found) {
  Plan best = std::move(found.plan).value();
  if (overrides.schedule || !problem.training.trains()) return best;
  const auto offer = [&](std::optional<Plan> other) {
    if (other && packs_tightly(*other) && price_of(*other) < price_of(best))
      best = std::move(*other);
  };
  if (best.partition.stage_count() > 1) offer(with_spare_slots(problem, best));
  // Larger micro-batches would need yet more levers, which are slow to choose for a large graph.
  if (found.pressed && !Polisher(problem, overrides, Care::kFull).is_affordable()) {
    const int64_t size =
        micro_batch_size(problem.job, best.partition.replicas(), best.partition.micro_batches);
    std::erase_if(found.leads, [&](const Lead& lead) {
      return micro_batch_size(problem.job, std::ssize(lead.seating[0]), lead.micro_batches) > size;
    });
  }
  if (found.leads.empty()) return best;
  offer(Search(problem, overrides, price_of(best), Care::kQuick).follow(found.leads));
  return best;
}

}  // namespace pipefit
