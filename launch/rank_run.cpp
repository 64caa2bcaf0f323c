#include "launch/rank_run.h"

#include "launch/ranks.h"
#include "launch/stop_signals.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

constexpr std::string_view kEvaluationBatch = "evaluation batch";

// Quicker tasks are run several at a time, since a meeting of all ranks takes time too.
constexpr Seconds kMeetingInterval = 0.1;
constexpr int64_t kMostTasksBetweenMeetings = 1000;

struct Standing {
  int64_t done = 0, stride = 1;
  bool goes_on = true, is_stopping = false;
};

}  // namespace

RankRun::RankRun(const Request& request, const Question& question, const RunData& data,
                 World& world)
    : request_(request), data_(data), world_(world), station_(set_up(request, question, world)) {
  if (!station_.plan().fits()) throw AgreedError(report_text(report()), kDoesNotFit);
  require_host_memory(station_.plan(), world);
}

void RankRun::check_evaluation_data() {
  if (!data_.evaluation) return;
  together(world_, [&] {
    const auto share = [&](int64_t size) {
      return Share{0, size}.part(world_.rank(), world_.size());
    };
    Feed feed(*data_.evaluation, report().job.batch, {.share = share});
    for (int64_t number = 1; number <= feed.steps_per_epoch(); ++number) {
      checked(feed, number, kEvaluationBatch);
    }
  });
}

void RankRun::start(const WeightSource& weights) {
  const int64_t batch = report().job.batch;
  together(world_, [&] {
    if (!stage_of_rank(station_.plan(), world_.rank())) return;
    trainer_.emplace(station_.plan(), report().job, world_.rank(), *station_.device,
                     *station_.transport);
    if (data_.training) training_feed_.emplace(*data_.training, data_.order, demand_of(*trainer_));
    if (data_.evaluation) evaluation_feed_.emplace(*data_.evaluation, batch, demand_of(*trainer_));
  });
  const Dataset& main = data_.training ? *data_.training : *data_.evaluation;
  if (trainer_) trainer_->start(&weights, main.size() % batch);
  world_.all_gather("");
  const bool is_idle = !trainer_;
  world_.activity().exchange([is_idle] {
    return is_idle ? "no task, since the plan leaves it idle" : "a pause between steps";
  });
}

void RankRun::work(const std::function<void()>& task) {
  std::exception_ptr failure;
  try {
    if (trainer_) task();
  } catch (const AgreedError&) {
    failure = std::current_exception();
  }
  together(world_, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

int64_t RankRun::repeat(int64_t first, int64_t last, const std::function<bool(int64_t)>& task) {
  Standing standing{.done = first - 1};
  for (int64_t stride = 0;; stride = standing.stride) {
    const Seconds start = steady_seconds();
    const int64_t until = std::min(last, standing.done + stride);
    work([&] {
      while (standing.goes_on && standing.done < until) standing.goes_on = task(++standing.done);
    });
    const double fitting = stride * kMeetingInterval / std::max(steady_seconds() - start, 1e-6);
    standing.stride =
        static_cast<int64_t>(std::clamp<double>(fitting, 1, kMostTasksBetweenMeetings));
    standing.is_stopping = stop_is_requested();

    const std::vector<Standing> all = gather_values(world_, standing);
    standing = all[reporter()];
    is_stopping_ = std::ranges::any_of(all, &Standing::is_stopping);
    if (is_stopping_ || !standing.goes_on || standing.done >= last) return standing.done;
  }
}

void RankRun::begin_trace(const std::string& path) {
  trace_path_ = path;
  if (!path.empty()) trace_.emplace(world_);
}

void RankRun::end_trace() {
  if (trace_) trace_->write(trace_path_);
  trace_.reset();
}

// Every rank knows a batch's sizes, whichever part of it it reads.
Batch RankRun::checked(Feed& feed, int64_t number, std::string_view name) const {
  Batch batch = feed.batch(number);
  try {
    request_.sizes->check(batch.dims, batch.size, fmt::format("{} {}", name, number));
  } catch (const InputError& error) {
    throw AgreedError(error.what(), kBadInput);
  }
  return batch;
}

RankRun::Step RankRun::step(int64_t number, double learning_rate) {
  const RankActivity::Scope scope(world_.activity(),
                                  [&] { return trainer_->doing_in_step(number); });
  const Seconds start = steady_seconds();
  const Batch batch = checked(*training_feed_, number, "batch");
  if (trace_) device().start_timing();
  const StepResult result = trainer_->step(number, learning_rate, batch);
  const Seconds end = steady_seconds();
  if (trace_) trace_->add_step(trainer_->program(), number, start, end, device().stop_timing());
  return {result, batch.size, end - start};
}

std::string RankRun::diagnose(int64_t number) {
  const RankActivity::Scope scope(world_.activity(),
                                  [&] { return trainer_->doing_in_step(number); });
  return trainer_->diagnose(number, training_feed_->batch(number));
}

std::optional<EvaluationResult> RankRun::evaluate(
    const std::function<void(const Step&)>& after_batch) {
  EvaluationTotals totals;
  std::optional<EvaluationResult> so_far;
  const int64_t batches = ceil_div(data_.evaluation->size(), report().job.batch);
  const int64_t done = repeat(1, batches, [&](int64_t number) {
    const RankActivity::Scope scope(world_.activity(),
                                    fmt::format("{} {}", kEvaluationBatch, number));
    const Seconds start = steady_seconds();
    const Batch batch = checked(*evaluation_feed_, number, kEvaluationBatch);
    totals += trainer_->evaluate(batch);
    so_far = result_of(request_.model.evaluation, totals);
    if (after_batch) after_batch({{.loss = so_far->loss}, batch.size, steady_seconds() - start});
    return true;
  });
  return done == batches ? so_far : std::nullopt;
}

}  // namespace pipefit
