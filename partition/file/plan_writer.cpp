#include "ir/file/json_text.h"
#include "ir/training/tiles.h"
#include "partition/device_list.h"
#include "partition/file/plan_file.h"
#include "partition/file/plan_terms.h"
#include "partition/report/advice.h"

namespace pipefit {
namespace {

using json::each, json::list, json::list_of_lines, json::Object, json::Texts;

// As many to a line as fit.
std::string list_of_names(const Texts& names, const std::string& indent) {
  constexpr size_t kWidth = 100;
  Texts lines;
  for (const std::string& name : each(names, json::quoted)) {
    if (lines.empty() || indent.size() + lines.back().size() + name.size() + 4 > kWidth) {
      lines.push_back(name);
    } else {
      lines.back() += ", " + name;
    }
  }
  return lines.size() > 1 ? list_of_lines(lines, indent) : list(lines);
}

std::string job_json(const Job& job) {
  Object dims;
  for (const auto& dim : job.dims) dims.add_text(dim.first, range_text(job.range(dim.first)));
  Object object;
  object.add("batch", job.batch).add("dims", dims.line()).add("norm_group", job.norm_group);
  object.add_text("optimizer", name_of(job.optimizer.kind));
  object.add("momentum", job.optimizer.momentum != 0 ? "true" : "false");
  return object.add_text("precision", short_name_of(job.precision)).line();
}

std::string devices_json(const DeviceChoice& choice, const Cluster& cluster) {
  Object object;
  if (!choice.cluster_json.empty()) object.add("cluster", choice.cluster_json);
  if (!choice.list.empty())
    object.add_text("list", device_list_text(parse_device_list(choice.list)));
  if (choice.nodes) object.add("nodes", *choice.nodes);
  if (choice.host_memory) object.add("host_bytes", *choice.host_memory);
  const Texts runs = each(plan_terms::device_runs(cluster), [](const plan_terms::DeviceRun& run) {
    return Object().add("node", run.node).add_text("kind", run.kind).add("count", run.count).line();
  });
  return object.add("ranks", list_of_lines(runs, "  ")).lines(" ");
}

std::string stage_json(const Stage& stage, const std::vector<NodeId>& cuts, const Texts& kernels,
                       const Model& model) {
  const std::string indent = "   ";
  const Levers& levers = stage.levers;
  Object object;
  object.add("ranks", fmt::format("{}", stage.ranks)).add("workspace_bytes", stage.workspace);
  if (levers.sharded) object.add("sharded", "true");
  if (levers.window != 0) object.add("window_bytes", levers.window);
  if (stage.slots > 1) object.add("slots", stage.slots);

  for (const auto& [key, range] :
       {std::pair("block_ends", stage.blocks), {"later_block_ends", stage.later_blocks}}) {
    Texts ends;
    for (int block = range.begin; block < range.end; ++block)
      ends.push_back(block < std::ssize(cuts) ? kernels[cuts[block]] : plan_terms::kModelEnd);
    if (!ends.empty()) object.add(key, list_of_names(ends, indent));
  }

  std::map<int, Texts> by_depth;
  for (const auto& [id, depth] : levers.dropped) by_depth[depth].push_back(kernels[id]);
  const Texts depths = each(by_depth, [&](const auto& entry) {
    const std::string names = list_of_names(entry.second, indent + " ");
    return Object().add("depth", entry.first).add("kernels", names).line();
  });
  if (!depths.empty()) object.add("recomputed", list_of_lines(depths, indent));

  for (const auto& [key, place] :
       {std::pair("host_state", Residence::kHostState), {"host_weights", Residence::kHost}}) {
    Texts names;
    for (const auto& [weight, residence] : levers.offloaded) {
      if (residence == place) names.push_back(model.graph.value(model.weights[weight].value).name);
    }
    if (!names.empty()) object.add(key, list_of_names(names, indent));
  }
  return object.lines("  ");
}

std::string facts_json(const plan_terms::Facts& facts) {
  Object object;
  for (const auto& [name, fact] : facts) object.add_text(name, fact);
  return object.lines("  ");
}

std::string model_json(const Model& model) {
  Object object;
  object.add_text("name", model.name).add("inputs", facts_json(plan_terms::input_facts(model)));
  object.add("ops", facts_json(plan_terms::op_facts(model)));
  return object.add("weights", facts_json(plan_terms::weight_facts(model))).lines(" ");
}

}  // namespace

std::string plan_json(const PlanSubject& subject, const Plan& plan) {
  const Texts kernels = plan_terms::kernel_names(with_tiles(subject.training, plan.tiles));
  const Texts stages = each(plan.partition.stages, [&](const Stage& stage) {
    return stage_json(stage, plan.cuts, kernels, subject.model);
  });
  Object file;
  file.add_text("format", kPlanFormat).add("version", kPlanFileVersion);
  file.add("job", job_json(subject.job));
  file.add("devices", devices_json(subject.devices, plan.cluster));
  file.add_text("schedule", plan.schedule).add("micro_batches", plan.partition.micro_batches);
  if (subject.overrides.recompute == Recompute::kAll) file.add("recompute_all", "true");
  file.add("tiles", plan.tiles).add("stages", list_of_lines(stages, " "));
  return file.add("model", model_json(subject.model)).lines("") + "\n";
}

}  // namespace pipefit
