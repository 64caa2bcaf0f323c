#include "launch/job/request.h"

#include <utility>

#include "launch/calibration/calibrate.h"
#include "launch/files/text_file.h"
#include "launch/job/devices.h"
#include "launch/job/job_facts.h"
#include "launch/job/job_options.h"
#include "launch/job/parameters.h"
#include "launch/output.h"
#include "launch/ranks.h"

namespace pipefit {
namespace {

constexpr Bytes kLargestPlanFile = 32 * kMiB;

PlanSubject subject_of(const Request& request) {
  return {request.model, request.is_built_in, request.training,
          request.job(), request.choice,      request.question.overrides};
}

// What `work` gives. Its InputError is the saved plan's fault.
template <class Work>
auto with_saved(const Request& request, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    reject("--plan {}: {}", request.saved_path, error.what());
  }
}

// Returns the devices that the plan was asked for.
DeviceChoice open_saved(const std::string& path, Request& request) {
  request.saved_path = path;
  return with_saved(request, [&] {
    request.saved.emplace(read_text_file(path, kLargestPlanFile));
    request.saved->check_subject(subject_of(request));
    Recompute& recompute = request.question.overrides.recompute;
    if (recompute == Recompute::kAuto && request.saved->recomputes_all())
      recompute = Recompute::kAll;
    return request.saved->devices();
  });
}

Plan plan_for(const Request& request, const Question& question) {
  const Cluster cluster = with_costs(question.cluster, request.costs);
  if (!request.saved) return make_plan(request.training, question.job, cluster, question.overrides);
  return with_saved(request, [&] { return request.saved->replay(subject_of(request), cluster); });
}

void turn_into_distillation(const JobOptions& options, Request& request) {
  const Distillation& settings = request.distillation.emplace(options.distillation.value());
  Job& job = request.question.job;
  job.evaluation_draws = settings.fresh ? settings.networks : 1;
  request.classifier = std::move(request.model);
  request.model = distillation_of(*request.classifier, settings, job.dims);
}

}  // namespace

Request read_request(const JobOptions& options, Intent intent, World& processes) {
  OpenedModel opened;
  together(processes, [&] { opened = open_model(options.model); });
  require_same(processes, "its graph.json", opened.origin.graph_json);
  if (processes.rank() == 0) print_note(opened.note);
  Request request = read_request(std::move(opened), options, intent, processes);
  if (intent == Intent::kPlanOnly) return request;
  if (!request.model.outputs.empty()) {
    throw AgreedError(
        fmt::format("'{}' has its loss in Python, so a command can only plan it.", options.model),
        kBadInput);
  }

  together(processes, [&] {
    request.weights =
        open_weights(model_to_load(request, options.weights), request.origin, options.weights);
  });
  if (processes.size() > 1)
    require_same(processes, "its weights", request.weights.source->account());
  if (processes.rank() == 0) print_note(request.weights.note);
  return request;
}

Request read_request(OpenedModel opened, const JobOptions& options, Intent intent,
                     World& processes) {
  Request request{.model = std::move(opened.model),
                  .intent = intent,
                  .origin = std::move(opened.origin),
                  .is_built_in = opened.is_built_in};
  Question& question = request.question;
  question.overrides = options.overrides;
  together(processes, [&] {
    freeze(request.model, options.frozen);
    question.job = complete_job(options, request.model);
    if (options.distillation) turn_into_distillation(options, request);
    request.parameter_groups = options.parameter_groups;
    group_parameters(options.parameter_groups, request.model, question.job);
    request.sizes.emplace(request.model, question.job);
    request.training = (intent == Intent::kEvaluate ? evaluation_only : differentiate)(
        request.model, question.job.precision);
    request.choice = choose_devices(
        options, options.plan.empty() ? DeviceChoice() : open_saved(options.plan, request));
    if (is_cluster_file(options.devices)) request.cluster_path = options.devices;
  });
  JobFacts facts = facts_of(request);
  facts["--calibrate"] = std::array{"off", "on", "anew"}.at(static_cast<size_t>(options.calibrate));
  require_same_facts(processes, facts);
  // Measuring takes real devices, also for a plan alone.
  const bool measures = options.calibrate != Calibrate::kNever;
  settle_devices(options, measures ? Intent::kRun : intent, processes, request);
  calibrate(options.calibrate, request, processes);
  return request;
}

const Model& model_to_load(const Request& request, const std::string& weights) {
  if (!request.distillation || weights.empty()) return request.own_model();
  if (holds_tensor(weights, distilled_images_name(0))) return request.model;
  if (request.distillation->fresh && request.is_built_in)
    reject("each step draws fresh weights, so --weights needs --init fixed.");
  return request.own_model();
}

Report make_report(const Request& request, const Question& question, Rank rank) {
  Report report{request.model.name, request.model.parameter_count(), question.job,
                plan_for(request, question)};
  report.overrides = question.overrides;
  report.was_saved = request.saved.has_value();
  if (rank != 0 || (request.intent != Intent::kPlanOnly && report.plan.fits())) return report;
  // Advice is flags to append, and a saved plan would refuse them. Speeds from the table cannot be
  // compared with measured ones.
  if (!request.saved && (request.costs.empty() || !report.plan.fits()))
    report.advice = advise(request.model, request.training, question, report.plan);
  return report;
}

void save_plan(const JobOptions& options, const Request& request, const Plan& plan) {
  const std::string& path = options.save;
  if (path.empty()) return;
  if (!plan.fits()) {
    print_note(fmt::format("The plan does not fit, so it was not saved to {}.\n", path));
    return;
  }
  if (is_same_file(path, request.cluster_path))
    reject("--save {} would replace the cluster file. Choose another name.", path);
  for (const char* name : {kGraphFile, kStateFile, kShardIndexFile, kConstantsFile}) {
    if (!request.origin.folder.empty() && is_same_file(path, request.origin.folder + "/" + name))
      reject("--save {} would replace a file of the model. Choose another name.", path);
  }
  write_text_file(path, plan_json(subject_of(request), plan));
}

}  // namespace pipefit
