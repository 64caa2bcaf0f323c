#include "launch/divergence.h"

#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

// The sign of a NaN means nothing.
std::string numbers_text(const StepResult& step) {
  const auto plain = [](double value) { return std::isnan(value) ? NAN : value; };
  return fmt::format("loss {:.6g} and gradient norm {:.6g}", plain(step.loss),
                     plain(step.gradient_norm));
}

}  // namespace

std::string skip_warning(int64_t number, const StepResult& step) {
  return fmt::format("step {} has {}, so its update is skipped.", number, numbers_text(step));
}

std::string divergence_message(World& world, const Request& request, int64_t number,
                               const StepResult& step, const std::string& finding) {
  std::string found = first_said(world, finding);
  if (found.empty())
    found = "Each layer's results are finite, but their sum over the ranks is not.";
  return fmt::format(
      "training diverged: step {} has {}, which {} not finite.\n"
      "       {}\n       Try a lower {}.{}",
      number, numbers_text(step),
      step.skipped_in_a_row == 1
          ? "is"
          : fmt::format("makes {} steps in a row that are", step.skipped_in_a_row),
      found, request.distillation ? "--inner-lr or --lr" : "--lr, --warmup or --clip",
      step.loss_scale ? " Numbers above 65504 overflow in fp16, but not in bf16 or fp32." : "");
}

}  // namespace pipefit
