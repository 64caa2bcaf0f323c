#include "launch/cli/settings.h"

#include "launch/cli/distillation_flags.h"
#include "launch/cli/flags.h"
#include "launch/cli/job_flag_groups.h"

namespace pipefit {

JobOptions parse_job_flags(const std::vector<std::string>& words, RunOptions* run) {
  JobOptions options;
  CLI::App app;
  app.option_defaults()->take_last();
  app.allow_extras()->set_help_flag();
  add_job_flags(app, options);
  add_training_flags(app, options);
  add_distillation_flags(app, options);
  add_device_flags(app, options);
  add_calibration_flags(app, options);
  add_plan_flag(app, options);
  add_save_flag(app, options);
  add_report_flag(app, options);
  add_timeout_flag(app, options);
  if (run) {
    add_weights_flag(app, options);
    add_saving_flags(app, run->saving);
    Flags(app, "Run").integer("--steps", run->steps, {1, kMostSteps}, "The schedule's length");
  }
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    reject("{}.", error.what());
  }
  if (const std::vector<std::string> leftovers = app.remaining(); !leftovers.empty()) {
    const std::string word = split_text(leftovers.front(), '=').front();
    reject("there is no setting {}. {}", word, suggestion(word, flags_of(app)));
  }
  complete_distillation(app, options);
  return options;
}

std::string with_keywords(std::string_view message) {
  std::string result;
  for (size_t at = 0; at < message.size();) {
    const bool starts_word = at == 0 || message[at - 1] == ' ' || message[at - 1] == '(';
    if (!starts_word || !message.substr(at).starts_with("--") || at + 2 == message.size() ||
        !std::islower(static_cast<unsigned char>(message[at + 2]))) {
      result += message[at++];
      continue;
    }
    const size_t end =
        std::min(message.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", at), message.size());
    std::string keyword(message.substr(at + 2, end - at - 2));
    std::ranges::replace(keyword, '-', '_');
    result +=
        fmt::format("`{}`", keyword == "dim" || keyword == "param_group" ? keyword + "s" : keyword);
    at = end;
  }
  return result;
}

}  // namespace pipefit
