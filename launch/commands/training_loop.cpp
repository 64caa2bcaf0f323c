#include "launch/commands/training_loop.h"

#include "ir/text.h"
#include "launch/checkpoint/run_folder.h"
#include "launch/commands/progress.h"
#include "launch/divergence.h"
#include "launch/files/distilled_files.h"
#include "launch/files/text_file.h"
#include "launch/output.h"
#include "launch/rank_run.h"
#include "launch/ranks.h"
#include "launch/stop_signals.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

std::string log_line(int64_t number, double rate, const RankRun::Step& step) {
  const StepResult& result = step.result;
  return fmt::format(
      "{{\"step\": {}, \"loss\": {}, \"grad_norm\": {}, \"lr\": {}, \"seconds\": {:.6f}{}{}}}\n",
      number, json_number(result.loss), json_number(result.gradient_norm), rate, step.seconds,
      result.loss_scale ? fmt::format(", \"loss_scale\": {}", *result.loss_scale) : "",
      result.is_finite() ? "" : ", \"skipped\": true");
}

int64_t next_multiple(int64_t step, std::optional<int64_t> every) {
  return every ? round_up(step + 1, *every) : INT64_MAX;
}

bool is_multiple(int64_t step, std::optional<int64_t> every) { return every && step % *every == 0; }

class TrainingLoop {
 public:
  TrainingLoop(const Run& run, World& world)
      : run_(run),
        options_(run.options),
        world_(world),
        rank_(run.request, {run.data.get(), run.order, run.evaluation_data.get()}, world),
        reports_(world.rank() == rank_.reporter()),
        progress_(run.steps, reports_ ? terminal_columns() : 0) {}

  void train() {
    rank_.check_evaluation_data();
    open_outputs();
    rank_.start(folder_ ? folder_->weights() : *run_.request.weights.source);
    if (folder_ && std::ranges::max(gather_values(world_, stop_is_requested() ? 1 : 0)) > 0) {
      say("Stopped by a signal before the first step. Nothing was changed.\n");
      return;
    }
    open_log();
    if (folder_) folder_->begin(rank_.trainer());
    take_steps();

    const std::string checkpoint = folder_ ? folder_->save(done_, run_.facts, rank_.trainer()) : "";
    if (done_ < run_.steps) {
      const std::string stop = fmt::format("by a signal after step {} of {}.", done_, run_.steps);
      if (!folder_) throw AgreedError("stopped " + stop + " Only --out saves a run.", kRunFailed);
      folder_->set_old_model_aside();
      say(fmt::format("Stopped {} Add --resume to go on from {}\n", stop, checkpoint));
      return;
    }
    say(conclusion(folder_ ? folder_->finish(rank_.trainer()) : ""));

    // The last evaluation comes once the weights are safe.
    if (!run_.evaluation_data) return;
    const std::string result = evaluate();
    say(result.empty() ? "" : fmt::format("{}: {}.\n", evaluated(), result));
  }

 private:
  // A path that cannot be written is found before the first step.
  void open_outputs() {
    if (!options_.saving.out.empty()) open_folder();
    together(world_, [&] {
      if (world_.rank() == 0 && !options_.trace.empty()) check_writable(options_.trace);
      if (reports_) print_note(introduction());
    });
  }

  void open_log() {
    together(world_, [&] {
      if (reports_ && !options_.log.empty())
        log_.emplace(options_.log, folder_ ? folder_->saved_step() : std::nullopt);
    });
  }

  void write_log(const std::string& line) {
    try {
      if (log_) log_->write(line);
    } catch (const Error& error) {
      fail("{}{}", error.what(), folder_ ? folder_->way_back() : "");
    }
  }

  void open_folder() {
    RunFolder& folder = folder_.emplace(world_, run_.request, options_.saving, run_.facts,
                                        *run_.request.weights.source, run_.data->class_names());
    done_ = folder.saved_step().value_or(0);
    first_ = done_ + 1;
    if (done_ > run_.steps) {
      throw AgreedError(fmt::format("'{}' has reached step {}, but this run has only {}. --steps "
                                    "and --epochs are totals, also on resuming.",
                                    options_.saving.out, done_, counted(run_.steps, "step")),
                        kBadInput);
    }
    progress_.resume_after(done_);
    const int64_t every = options_.saving.every.value_or(INT64_MAX);
    const bool saves_last = folder.saved_step() != run_.steps;
    folder.reserve(saves_last ? 1 + std::max<int64_t>(run_.steps - 1, 0) / every - done_ / every
                              : 0);
  }

  std::string introduction() const {
    std::string text =
        fmt::format("{}\nData: {}\n", report_text(rank_.report()), run_.data->summary());
    if (run_.evaluation_data)
      text += fmt::format("Evaluation data: {}\n", run_.evaluation_data->summary());
    if (!folder_) return text;
    for (const std::string& warning : split_text(folder_->warnings(), '\n'))
      text += warning.empty() ? "" : fmt::format("warning: {}\n", warning);
    return text + (folder_->saved_step() ? fmt::format("Resuming after step {}.\n", done_) : "");
  }

  std::string conclusion(const std::string& model) const {
    const bool has_loss = done_ >= first_ && latest_.is_finite();
    const std::string length = counted(done_, "step") +
                               (has_loss ? fmt::format(", to a loss of {:.4f}", latest_.loss) : "");
    if (!run_.request.distillation)
      return fmt::format("Trained for {}.{}\n", length,
                         folder_ ? " The weights are in " + model : "");
    return fmt::format(
        "Distilled for {}. {}\n", length,
        folder_ ? fmt::format("The images are in {}/{}", options_.saving.out, kDistilledFile)
                : "Only --out keeps the images.");
  }

  std::string evaluated() const {
    if (!run_.request.distillation) return "Evaluation";
    const int networks = run_.request.job().evaluation_draws;
    return networks == 1 ? "A network trained on them"
                         : fmt::format("The mean of {} networks trained on them", networks);
  }

  void take_steps() {
    const int64_t traced = options_.trace.empty() ? 0 : done_ + options_.traced_steps;
    rank_.begin_trace(options_.trace);
    bool save_is_due = false;
    while (done_ < run_.steps && !rank_.is_stopping()) {
      const int64_t pause =
          std::min({run_.steps, next_multiple(done_, options_.saving.every),
                    next_multiple(done_, options_.eval_every), save_is_due ? done_ + 1 : INT64_MAX,
                    done_ < traced ? traced : INT64_MAX});
      done_ = rank_.repeat(done_ + 1, pause, [&](int64_t number) { return take_step(number); });
      latest_ = gather_values(world_, latest_)[rank_.reporter()];
      if (done_ >= traced) rank_.end_trace();
      if (has_diverged(done_)) fail_with_diagnosis();
      if (done_ == run_.steps || rank_.is_stopping()) break;

      // Weights that have just given a NaN must not push older checkpoints out.
      save_is_due |= is_multiple(done_, options_.saving.every);
      if (save_is_due && latest_.is_finite()) {
        folder_.value().save(done_, run_.facts, rank_.trainer());
        save_is_due = false;
      }
      if (!is_multiple(done_, options_.eval_every)) continue;
      if (const std::string result = evaluate(); !result.empty())
        print_note(progress_.aside(fmt::format("After step {}: {}", done_, result)));
    }
    rank_.end_trace();
  }

  // Returns whether the run goes on.
  bool take_step(int64_t number) {
    const double rate = run_.request.job().learning_rate.at(number, run_.steps);
    const RankRun::Step step = rank_.step(number, rate);
    latest_ = step.result;
    write_log(log_line(number, rate, step));
    if (reports_) print_note(progress_.after_step(latest_.loss, step.examples, step.seconds));
    if (has_diverged(number)) return false;
    if (reports_ && !latest_.is_finite())
      print_note(progress_.aside("warning: " + skip_warning(number, latest_)));
    return true;
  }

  // The last step has no later ones to wait for.
  bool has_diverged(int64_t number) const {
    const int64_t most = number < run_.steps ? kMostSkippedInARow : std::min<int64_t>(2, number);
    return latest_.skipped_in_a_row > 0 && latest_.skipped_in_a_row >= most;
  }

  [[noreturn]] void fail_with_diagnosis() {
    std::string finding;
    rank_.work([&] { finding = rank_.diagnose(done_); });
    throw AgreedError(divergence_message(world_, run_.request, done_, latest_, finding),
                      kRunFailed);
  }

  // Gives the reporter the result as text, unless a signal stops it.
  std::string evaluate() {
    const std::optional<EvaluationResult> result = rank_.evaluate();
    if (!result || !reports_) return "";
    write_log(fmt::format("{{\"step\": {}, \"eval\": {}}}\n", done_, evaluation_json(*result)));
    return evaluation_text(*result);
  }

  void say(const std::string& result) {
    together(world_, [&] {
      if (reports_) print_result(result);
    });
  }

  const Run& run_;
  const RunOptions& options_;
  World& world_;
  RankRun rank_;
  bool reports_;
  Progress progress_;
  std::optional<RunFolder> folder_;
  std::optional<LogFile> log_;
  int64_t first_ = 1, done_ = 0;
  StepResult latest_;
};

}  // namespace

void train_rank(const Run& run, World& world) { TrainingLoop(run, world).train(); }

}  // namespace pipefit
