#include "launch/rank_run.h"

#include <algorithm>
#include <chrono>

#include "launch/ranks.h"

namespace pipefit {

RankRun::RankRun(const Request& request, const Dataset& data, const Order& order, World& world)
    : data_(data),
      order_(order),
      world_(world),
      fields_(request.fields()),
      station_(set_up(request, world)) {
  if (!station_.plan().fits()) throw AgreedError(report_text(report()), kDoesNotFit);
}

void RankRun::start() {
  together(world_, [&] {
    if (!stage_of_rank(station_.plan(), world_.rank())) return;
    trainer_.emplace(station_.plan(), report().job, world_.rank(), *station_.device,
                     *station_.transport);
  });
  if (trainer_) trainer_->start(nullptr, order_.size % order_.batch);
  world_.all_gather("");
}

RankRun::Step RankRun::step(int64_t number, double learning_rate) {
  const auto start = std::chrono::steady_clock::now();
  const std::vector<int64_t> examples = order_.examples(number);
  const auto read = [&](const std::string& input, int64_t example, std::span<std::byte> out) {
    data_.read(examples[example], std::ranges::find(fields_, input, &Field::name) - fields_.begin(),
               out);
  };
  const StepResult result = trainer_->step(number, learning_rate, {std::ssize(examples), read});
  const std::chrono::duration<Seconds> taken = std::chrono::steady_clock::now() - start;
  return {result, std::ssize(examples), taken.count()};
}

}  // namespace pipefit
