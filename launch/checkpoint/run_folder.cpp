#include "launch/checkpoint/run_folder.h"

#include <fmt/ranges.h>

#include <filesystem>
#include <ranges>

#include "ir/text.h"
#include "launch/checkpoint/tensors.h"
#include "launch/files/distilled_files.h"
#include "launch/files/text_file.h"
#include "launch/ranks.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

// For a checkpoint's small files and its folder.
constexpr Bytes kSmallFilesBytes = 32 * kKiB;

void protect_older_run(const SavingOptions& options, const ModelOrigin& origin) {
  const std::vector<int64_t> steps = Shelf::steps_in(options.out);
  if (options.overwrite || (options.resume && !steps.empty())) return;
  if (!steps.empty()) {
    reject(
        "'{}' holds a run that has reached step {}. Continue it with --resume, replace it with "
        "--overwrite, or choose another folder.",
        options.out, steps.back());
  }
  const std::filesystem::path folder = options.out;
  if (is_present(folder / kGraphFile) && !holds_text(folder / kGraphFile, origin.graph_json)) {
    reject("'{}' holds another model. Replace it with --overwrite, or choose another folder.",
           options.out);
  }
  if (is_present(folder / kStateFile) || is_present(folder / kShardIndexFile)) {
    reject("'{}' holds weights{}. Replace them with --overwrite, or choose another folder.",
           options.out, options.resume ? ", but no checkpoint to resume from" : "");
  }
  if (is_present(folder / kDistilledFile) || is_present(folder / kSheetFile)) {
    reject("'{}' holds distilled images. Replace them with --overwrite, or choose another folder.",
           options.out);
  }
}

// Rank 0 may be idle, and so not have the counters.
RunRecord record_of(World& world, int64_t step, const JobFacts& job, Trainer* trainer) {
  RunRecord mine{.step = step, .job = job};
  if (trainer) {
    const Counters& counters = trainer->counters();
    mine.skipped_steps = counters.skipped_steps;
    mine.loss_scale = counters.loss_scale.value();
    mine.steps_at_loss_scale = counters.loss_scale.clean_steps();
  }
  return parse_run_record(first_said(world, trainer ? run_record_json(mine) : ""));
}

}  // namespace

RunFolder::RunFolder(World& world, const Request& request, const SavingOptions& options,
                     const JobFacts& job, const WeightSource& weights,
                     const std::vector<std::string>& class_names)
    : world_(world), request_(request), options_(options), weights_(weights) {
  spans_hosts_ = world.ranks_on_this_host() < world.size();
  together(world, [&] {
    layout_ = {state_layout(request.model, class_names),
               lay_out_weights(optimizer_tensors(request.training, request.job().optimizer))};
    if (world.rank() != 0) return;
    shelf_.emplace(options.out);
    protect_older_run(options, request.origin);
  });
  if (options.resume) find_checkpoint(job);
}

void RunFolder::find_checkpoint(const JobFacts& job) {
  std::vector<int64_t> steps;
  together(world_, [&] { steps = Shelf::steps_in(options_.out); });
  require_same(world_, "the checkpoints that it sees in --out", fmt::format("{}", steps));
  if (steps.empty()) {
    warnings_ =
        fmt::format("'{}' has no checkpoint yet, so the run starts at step 1.\n", options_.out);
    return;
  }
  for (const int64_t step : std::views::reverse(steps)) {
    const std::string path = Shelf::path_of(options_.out, step);
    const RankActivity::Scope scope(world_.activity(), "the check of " + path);
    if (const std::string damage = find_damage(world_, path); !damage.empty()) {
      warnings_ += fmt::format("the checkpoint '{}' is damaged: {}.\n", path, damage);
      damaged_.push_back(step);
      continue;
    }
    together(world_, [&] {
      try {
        if (resumed_.emplace(path, request_, job, weights_).record().step != step)
          reject("its folder has been renamed.");
      } catch (const InputError& error) {
        reject(
            "cannot resume from '{}': {}\n       Give the model and flags of that run, or start "
            "one in another folder with this checkpoint as --weights.",
            path, error.what());
      }
    });
    if (const std::string& warning = resumed_.value().warning(); !warning.empty())
      warnings_ += fmt::format("the job has changed since step {}: {}\n", step, warning);
    saved_step_ = step;
    return;
  }
  throw AgreedError(warnings_ +
                        "       There is no older one. Restore a copy, or start again with "
                        "--overwrite in place of --resume.",
                    kBadInput);
}

void RunFolder::reserve(int64_t saves) {
  together(world_, [&] {
    if (!shelf_) return;
    model_.emplace(options_.out, request_.model, request_.origin.graph_json, &weights_,
                   &layout_.weights);

    // An old checkpoint goes only once the new one is there.
    const int64_t there = std::ssize(Shelf::steps_in(options_.out)) - std::ssize(damaged_);
    const int64_t most = std::min<int64_t>(saves + (options_.overwrite ? 0 : there),
                                           std::max<int64_t>(options_.keep, there) + 1);
    const Bytes each = layout_.weights.size + layout_.optimizer.size + kSmallFilesBytes;
    const Bytes needed = checked_multiply(most - there, each);
    if (const std::optional<Bytes> free = shelf_->free_bytes(); free && needed > *free) {
      fail(
          "'{}' needs {} more, for up to {} of {}, but its disk has {} free. Make room, {}or "
          "choose another folder.",
          options_.out, format_bytes(needed), counted(most, "checkpoint"), format_bytes(each),
          format_bytes(*free),
          most - there > 1 ? "lower --keep, "
          : there > 1      ? "delete an older checkpoint, "
                           : "");
    }
  });
  together(world_, [&] { WeightsWriter(weights_path_in(options_.out), layout_.weights); });
}

void RunFolder::begin(Trainer* trainer) {
  together(world_, [&] {
    if (resumed_ && trainer) resumed_->restore(*trainer);
  });
  resumed_.reset();  // An open file keeps its space when it is deleted.
  together(world_, [&] {
    if (!shelf_) return;
    for (const int64_t step : damaged_) shelf_->set_aside(step);
    if (options_.overwrite) shelf_->keep_newest(0);
  });
}

std::string RunFolder::save(int64_t step, const JobFacts& job, Trainer* trainer) {
  std::string path = Shelf::path_of(options_.out, step);
  if (saved_step_ == step) return path;
  const RankActivity::Scope scope(world_.activity(), fmt::format("the save of step {}", step));
  try {
    publish(step, job, trainer);
  } catch (const AgreedError& error) {
    if (shelf_) shelf_->discard_pending(step);
    throw AgreedError(fmt::format("cannot save step {}: {}{}", step, error.what(), way_back()),
                      kRunFailed);
  }
  saved_step_ = step;
  // Weights that have just given a NaN must not push older checkpoints out.
  const bool is_suspect = trainer && trainer->has_just_skipped();
  if (!first_said(world_, is_suspect ? "yes" : "").empty()) return path;
  together(world_, [&] {
    if (shelf_) shelf_->keep_newest(options_.keep);
  });
  return path;
}

std::string RunFolder::way_back() const {
  if (!saved_step_) return "";
  return fmt::format("\n       The checkpoint of step {} is whole, and --resume goes on from it.",
                     *saved_step_);
}

void RunFolder::set_old_model_aside() {
  together(world_, [&] {
    for (const char* name : {kStateFile, kDistilledFile, kSheetFile}) {
      const std::string path = std::filesystem::path(options_.out) / name;
      if (shelf_ && is_present(path)) std::filesystem::rename(path, path + ".old");
    }
  });
}

void RunFolder::publish(int64_t step, const JobFacts& job, Trainer* trainer) {
  const std::string pending = Shelf::pending_path_of(options_.out, step);
  write_checkpoint(world_, pending, layout_, record_of(world_, step, job, trainer), trainer);
  // Not every shared file system keeps the writes of several hosts to one file apart.
  const std::string damage = spans_hosts_ ? find_damage(world_, pending) : "";
  together(world_, [&] {
    if (!damage.empty()) fail("it reads back wrong: {}. See docs/cluster.md.", damage);
    if (shelf_) shelf_->publish(step);
  });
}

std::string RunFolder::finish(Trainer* trainer) {
  const RankActivity::Scope scope(world_.activity(), "the save of the model");
  std::string path = weights_path_in(options_.out);
  together(world_, [&] {
    if (!trainer) return;
    const WeightsWriter writer(path, layout_.weights);
    give_weights(*trainer, std::bind_front(&WeightsWriter::write, &writer));
    writer.finish();
  });
  together(world_, [&] {
    if (!model_) return;
    for (const char* name : {kDistilledFile, kSheetFile})  // An earlier run's.
      std::filesystem::remove(std::filesystem::path(options_.out) / name);
    model_->publish();
    if (request_.distillation) write_distilled_files(options_.out, request_);
  });
  return path;
}

}  // namespace pipefit
