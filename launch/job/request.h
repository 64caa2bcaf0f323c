#pragma once

#include "ir/sizes.h"
#include "launch/calibration/costs.h"
#include "launch/files/model_folder.h"
#include "launch/job/options.h"
#include "partition/file/plan_file.h"
#include "partition/report/report.h"
#include "runtime/transport/world.h"

namespace pipefit {

enum class Intent { kPlanOnly, kRun, kEvaluate };  // The last plans no training.

// A model, a job and devices that have been checked, and are ready to be planned.
struct Request {
  Model model;
  TrainingGraph training;
  Question question;  // With `auto` on GPUs, its devices are not known until they are opened.
  Intent intent = Intent::kPlanOnly;
  int ranks = 1;
  bool opens_gpus = false;
  int threads = 1;  // For each CPU device in this process.

  DeviceChoice choice;
  std::string cluster_path;       // If it comes from a cluster file.
  std::vector<Machine> machines;  // By rank.
  std::vector<RankCosts> costs;   // Likewise, if they were measured.

  std::optional<SizeRules> sizes;  // Always set.

  std::optional<SavedPlan> saved;  // To follow, in place of a search.
  std::string saved_path;

  ModelOrigin origin;
  bool is_built_in = false;
  OpenedWeights weights;  // Only for a model that is read by its name, and is to run.

  // For a distillation: its settings, and the model that was named, of which `model` is made.
  std::optional<Distillation> distillation;
  std::optional<Model> classifier;

  std::vector<std::string> parameter_groups;  // As they were given.

  const Model& own_model() const { return classifier ? *classifier : model; }
  const Job& job() const { return question.job; }
};

// Every process calls this, and all get the same. Throws AgreedError.
Request read_request(const JobOptions& options, Intent intent, World& processes);

// The same for a model that is open already. Its weights are the caller's to find.
Request read_request(OpenedModel opened, const JobOptions& options, Intent intent,
                     World& processes);

// The model whose weights the file `weights`, if any, must hold. For a distillation that is the
// classifier, unless the file is another distillation's, whose images it then starts from.
const Model& model_to_load(const Request& request, const std::string& weights);

// The plan for the question's cluster. Only rank 0 gets advice, since only it prints, and a run
// that fits does not wait for any.
Report make_report(const Request& request, const Question& question, Rank rank);

// Does what --save asks for, if the plan fits. Throws InputError for a path that cannot be written.
void save_plan(const JobOptions& options, const Request& request, const Plan& plan);

}  // namespace pipefit
