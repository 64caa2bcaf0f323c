#include "partition/report/advice/trials.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/error.h"
#include "partition/report/figures.h"

namespace pipefit {
namespace {

constexpr double kFurthest = std::numeric_limits<double>::infinity();
constexpr double kOvershoot = 1.1;
constexpr double kLeastProgress = 0.01;

template <class Planner>
std::optional<Plan> attempt(Planner planner, const Trials& trials, const Question& question) {
  std::optional<TrainingGraph> other;
  if (const DType precision = question.job.precision; precision != trials.training.precision)
    other = (trials.training.trains() ? differentiate : evaluation_only)(trials.model, precision);
  try {
    return planner(other ? *other : trials.training, question.job, question.cluster,
                   question.overrides);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

struct Probe {
  int64_t index = 0;
  double distance = 0, slack = 0;
};

// Where the line through the two has no slack.
double crossing(const Probe& a, const Probe& b) {
  return a.distance + (b.distance - a.distance) * a.slack / (a.slack - b.slack);
}

// The search may fit what a draft does not. So from the drafts' edge, this goes back in
// doubling strides, and bisects once it meets a refusal.
Setting confirmed(const Trials& trials, Dial& dial, int64_t good) {
  int64_t bad = -1, stride = 1;
  for (int made = 0; made < trials.checks && bad + 1 < good;) {
    const int64_t index = std::max(good - stride, (bad + good) / 2);
    const std::optional<Question> question = dial.with(dial.values[index]);
    if (!question) {
      dial.values.erase(dial.values.begin() + index);
      --good;
      continue;
    }
    ++made;
    const std::optional<Plan> plan = trials.fastest(*question);
    (plan && plan->fits() ? good : bad) = index;
    stride *= 2;
  }
  return {dial.values[good], bad + 1 == good};
}

}  // namespace

std::optional<Plan> Trials::draft(const Question& question) const {
  return attempt(draft_plan, *this, question);
}

std::optional<Plan> Trials::fastest(const Question& question) const {
  return attempt(unverified_plan, *this, question);
}

Plan Trials::adapted(const Question& question, const Plan& plan, int64_t multiple) const {
  Partition partition = plan.partition;
  const int64_t most =
      std::min<int64_t>(ceil_div(question.job.groups(), partition.replicas()), kMostMicroBatches);
  partition.micro_batches =
      question.overrides.micro_batches.value_or(std::min(multiple * partition.micro_batches, most));
  return replay_plan(training, question.job, question.cluster, plan.tiles, plan.cuts, partition);
}

bool Trials::fits(const Question& question) const {
  const std::optional<Plan> plan = draft(question);
  return plan && plan->fits();
}

Bytes slack_of(const Plan& plan) { return plan.fits() ? plan.least_headroom() : -shortfall(plan); }

// Memory is close to linear in the distance, so this is regula falsi. An end that stays for a
// second round has its slack halved, which keeps a curved stretch from slowing it down.
std::optional<Setting> turn_until_it_fits(const Trials& trials, Dial dial, Bytes slack) {
  std::vector<int64_t>& values = dial.values;
  const auto distance = [&](int64_t value) {
    return std::abs(dial.divides ? 1.0 / value - 1.0 / dial.asked : 1.0 * (value - dial.asked));
  };
  Probe bad{-1, 0, static_cast<double>(slack)};
  std::optional<Probe> good;
  double target = dial.guess ? distance(*dial.guess) : kFurthest;
  bool last_fitted = false;
  for (int made = 0; made < trials.probes;) {
    const int64_t end = good ? good->index : std::ssize(values);
    if (bad.index + 1 >= end) break;
    if (!good && !dial.divides && made + 1 == trials.probes) target = kFurthest;
    const int64_t index =
        std::clamp<int64_t>(std::ranges::lower_bound(values, target, {}, distance) - values.begin(),
                            bad.index + 1, end - 1);
    const std::optional<Question> question = dial.with(values[index]);
    const std::optional<Plan> plan = question ? trials.draft(*question) : std::nullopt;
    if (question) ++made;
    if (!plan) {
      values.erase(values.begin() + index);
      if (good) --good->index;
      continue;
    }

    const Probe probe{index, distance(values[index]), static_cast<double>(slack_of(*plan))};
    if (plan->fits()) {
      if (last_fitted) bad.slack /= 2;
      good = probe;
    } else if (good) {
      if (!last_fitted) good->slack /= 2;
      bad = probe;
    } else {
      const bool helps = probe.slack > (1 - kLeastProgress) * bad.slack;
      target = helps ? kOvershoot * crossing(bad, probe) : kFurthest;
      // Drafts for very many devices are slow, so they are made only if the line leads there.
      if (dial.divides) {
        if (helps ? crossing(bad, probe) > distance(values.back()) : made > 1) break;
        const double value =
            helps ? kOvershoot / (1.0 / dial.asked - crossing(bad, probe)) : 2.0 * values[index];
        target = distance(static_cast<int64_t>(std::ceil(value)));
      }
      bad = probe;
    }
    last_fitted = plan->fits();
    if (good) target = crossing(bad, *good);
  }
  if (!good) return std::nullopt;
  return confirmed(trials, dial, good->index);
}

}  // namespace pipefit
