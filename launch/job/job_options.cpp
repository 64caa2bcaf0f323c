#include "launch/job/job_options.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

constexpr double kAdamWDecay = 0.01;     // PyTorch's default. Its other optimizers have none.
constexpr double kAdafactorRate = 0.01;  // PyTorch's default. The others have LearningRate's.

// `text` is the whole of the flag's value, and `sizes` is N, MIN..MAX or A,B,C.
SizeRange parse_sizes(const Model& model, const Dimension& dimension, const std::string& text,
                      const std::string& sizes) {
  const auto size = [&](const std::string& word) {
    const auto number = parse_number<int64_t>(word);
    if (!number)
      reject("--dim {}: write the sizes as N, MIN..MAX or A,B,C in whole numbers.", text);
    if (*number < dimension.smallest || *number > dimension.largest) {
      reject("--dim {}: for {}, the {} must be a whole number from {} to {}.", text, model.name,
             dimension.name, dimension.smallest, dimension.largest);
    }
    return *number;
  };
  if (const std::vector<std::string> ends = split_text(sizes, '.');
      ends.size() == 3 && ends[1].empty()) {
    SizeRange range{size(ends[0]), size(ends[2])};
    if (range.least > range.most) reject("--dim {}: put the smaller size first.", text);
    return range;
  }
  std::set<int64_t> listed;
  for (const std::string& word : split_text(sizes, ',')) listed.insert(size(word));
  return {*listed.begin(), *listed.rbegin(), {listed.begin(), listed.end()}};
}

void set_range(Job& job, const std::string& name, const SizeRange& range) {
  job.dims[name] = range.most;
  job.ranges.erase(name);
  if (range.least < range.most) job.ranges[name] = range;
}

void set_dimension(const Model& model, const std::string& text, Job& job) {
  const std::vector<std::string> sides = split_text(text, '=');
  if (sides.size() != 2) reject("--dim {}: write it as NAME=N, NAME=MIN..MAX or NAME=A,B,C.", text);
  if (sides[0] == kBatch) reject("--dim {}: set the batch with --batch.", text);
  const auto dimension = std::ranges::find(model.dimensions, sides[0], &Dimension::name);
  if (dimension == model.dimensions.end()) {
    std::vector<std::string> names;
    std::ranges::transform(model.dimensions, std::back_inserter(names), &Dimension::name);
    reject("--dim: {} has no dimension '{}'. {}", model.name, sides[0],
           suggestion(sides[0], names));
  }
  set_range(job, dimension->name, parse_sizes(model, *dimension, text, sides[1]));
}

}  // namespace

Job complete_job(const JobOptions& options, const Model& model) {
  Job job = options.job;
  for (const Dimension& dimension : model.dimensions) {
    set_range(job, dimension.name, {dimension.smallest, dimension.default_size});
  }
  for (const std::string& text : options.dims) set_dimension(model, text, job);
  if (model.has_norm_groups())
    job.norm_group = std::min(options.norm_group.value_or(job.batch), job.batch);
  Optimizer& optimizer = job.optimizer;
  optimizer.weight_decay =
      options.weight_decay.value_or(optimizer.kind == Optimizer::Kind::kAdamW ? kAdamWDecay : 0);
  if (optimizer.kind == Optimizer::Kind::kAdafactor) job.learning_rate.peak = kAdafactorRate;
  if (options.learning_rate) job.learning_rate.peak = *options.learning_rate;
  if (optimizer.momentum != 0 && optimizer.kind != Optimizer::Kind::kSgd) {
    reject("--momentum goes with --optimizer sgd, not with {}.", name_of(optimizer.kind));
  }
  return job;
}

}  // namespace pipefit
