#include "launch/cli/distillation_flags.h"

#include "launch/cli/flags.h"

namespace pipefit {
namespace {

constexpr int64_t kMostInner = 1 << 20;
constexpr int64_t kDistillationBatch = 256;
constexpr double kDistillationRate = 0.01;

double parse_inner_rate(const std::string& text) {
  const double rate = parse_number<double>(text).value_or(0);
  if (!(rate > 0) || std::isinf(rate)) reject("give a number above 0, not '{}'.", text);
  return rate;
}

}  // namespace

void add_distillation_flags(CLI::App& app, JobOptions& options) {
  Distillation& settings =
      options.distillation ? *options.distillation : options.distillation.emplace();
  const Flags flags(app, "Distillation (its defaults are --batch 256 --optimizer adam --lr 0.01)");
  flags.integer("--inner-steps", settings.steps, {1, kMostInner},
                "Steps of SGD, each with its own images");
  flags.integer("--inner-epochs", settings.epochs, {1, kMostInner},
                "How often those are gone through");
  flags.integer("--images-per-class", settings.images_per_class, {1, kMostInner},
                "In each inner step");
  flags.parsed("--inner-lr", "X", settings.first_rate, parse_inner_rate,
               "The inner steps' learning rate at the start (0.02)");
  flags.choice("--init", settings.fresh, {{"fresh", true}, {"fixed", false}},
               "Whether each outer step draws the network's weights anew (fresh)");
  flags.integer("--eval-networks", settings.networks, {1, 1000},
                "With fresh weights, the networks that an evaluation takes the mean of (5)");
}

void complete_distillation(const CLI::App& app, JobOptions& options) {
  const auto is_given = [&](const char* flag) {
    const CLI::Option* option = app.get_option_no_throw(flag);
    return option && option->count() > 0;
  };
  const std::array sizes = {"--inner-steps", "--inner-epochs", "--images-per-class"};
  const std::array others = {"--inner-lr", "--init", "--eval-networks"};
  if (std::ranges::none_of(sizes, is_given) && std::ranges::none_of(others, is_given)) {
    options.distillation.reset();
    return;
  }
  if (!std::ranges::all_of(sizes, is_given))
    reject("a distillation needs --inner-steps, --inner-epochs and --images-per-class.");
  if (!is_given("--batch")) options.job.batch = kDistillationBatch;
  if (!is_given("--optimizer")) options.job.optimizer.kind = Optimizer::Kind::kAdam;
  if (!options.learning_rate) options.learning_rate = kDistillationRate;
}

}  // namespace pipefit
