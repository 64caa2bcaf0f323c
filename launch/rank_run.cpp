#include "launch/rank_run.h"

#include <chrono>

#include "launch/ranks.h"

namespace pipefit {

RankRun::RankRun(const Request& request, const Dataset& data, const Order& order, World& world)
    : data_(data),
      order_(order),
      world_(world),
      station_(set_up(request, world)) {
  if (!station_.plan().fits()) throw AgreedError(report_text(report()), kDoesNotFit);
}

void RankRun::start() {
  together(world_, [&] {
    if (!stage_of_rank(station_.plan(), world_.rank())) return;
    trainer_.emplace(station_.plan(), report().job, world_.rank(), *station_.device,
                     *station_.transport);
    feed_.emplace(data_, order_, demand_of(*trainer_));
  });
  if (trainer_) trainer_->start(nullptr, order_.size % order_.batch);
  world_.all_gather("");
}

RankRun::Step RankRun::step(int64_t number, double learning_rate) {
  const auto start = std::chrono::steady_clock::now();
  const Batch batch = feed_->batch(number);
  const StepResult result = trainer_->step(number, learning_rate, batch);
  const std::chrono::duration<Seconds> taken = std::chrono::steady_clock::now() - start;
  return {result, batch.size, taken.count()};
}

}  // namespace pipefit
