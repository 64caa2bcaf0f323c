// Whether a saved plan was made for this model, this job and these devices.

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/text.h"
#include "partition/file/edited_json.h"
#include "partition/file/plan_file.h"
#include "partition/file/plan_terms.h"
#include "partition/report/advice.h"

namespace pipefit {
namespace {

using json::Field;
using plan_terms::DeviceRun, plan_terms::kMostBytes;
using Texts = std::vector<std::string>;

constexpr size_t kMostNamed = 3;

std::string plain_text(const Field& field) {
  check_printable(field, field.text());
  return field.text();
}

std::string first_few(Texts items, std::string_view separator) {
  if (items.size() > kMostNamed + 1) {
    const size_t rest = items.size() - kMostNamed;
    items.resize(kMostNamed);
    items.push_back(fmt::format("and {} more", rest));
  }
  return fmt::format("{}", fmt::join(items, separator));
}

// Of a name. An empty side lacks it.
struct Difference {
  std::string name, saved, here;
};

std::vector<Difference> differences(const Field& object, const plan_terms::Facts& facts) {
  std::map<std::string, std::string> saved;
  for (const auto& [name, fact] : object.members()) saved[name] = plain_text(fact);
  std::vector<Difference> found;
  for (const auto& [name, fact] : facts) {
    if (saved[name] != fact) found.push_back({json::excerpt(name), saved[name], fact});
    saved.erase(name);
  }
  for (const auto& [name, fact] : saved) found.push_back({json::excerpt(name), fact, ""});
  return found;
}

void describe(const std::vector<Difference>& found, std::string_view noun, Texts& reasons) {
  for (const auto& [name, saved, here] : found) {
    const auto says = [&](std::string_view in_plan, std::string_view now) {
      reasons.push_back(fmt::format("the {} {} is {} in the plan, but {} here", noun, name,
                                    in_plan.empty() ? "absent" : in_plan,
                                    now.empty() ? "absent" : now));
    };
    if (saved == here + plan_terms::kFrozen) {
      says("frozen", "trained");
    } else if (here == saved + plan_terms::kFrozen) {
      says("trained", "frozen");
    } else {
      says(saved, here);
    }
  }
}

void check_model(const Field& saved, const PlanSubject& subject) {
  saved.allow_only({"name", "inputs", "ops", "weights"});
  const Model& model = subject.model;
  const std::string name = saved["name"].text();
  Texts reasons;
  describe(differences(saved["weights"], plan_terms::weight_facts(model)), "weight", reasons);
  describe(differences(saved["inputs"], plan_terms::input_facts(model)), "input", reasons);

  // A later pipefit may write the same built-in with other ops.
  Texts ops;
  for (const Difference& op : differences(saved["ops"], plan_terms::op_facts(model)))
    ops.push_back(op.name);
  if (reasons.empty() && !ops.empty() && !(subject.is_built_in && name == model.name)) {
    reasons.push_back(
        fmt::format("the weights are alike, but the ops {} have other uses, sizes or settings",
                    first_few(ops, ", ")));
  }
  if (reasons.empty()) return;
  reject("it was made for another model{}: {}. Give the same model and --freeze, or plan again.",
         name == model.name ? "" : ", " + json::excerpt(name), first_few(reasons, "; "));
}

void check_job(const Field& saved, const Job& job) {
  saved.allow_only({"batch", "dims", "norm_group", "optimizer", "momentum", "precision"});
  Texts theirs, ours;
  const auto compare = [&](std::string_view flag, const auto& in_plan, const auto& here) {
    if (in_plan == here) return;
    theirs.push_back(fmt::format("{}{}", flag, in_plan));
    ours.push_back(fmt::format("{}{}", flag, here));
  };
  const int64_t batch = saved["batch"].integer(1), group = saved["norm_group"].integer(1);
  compare("--batch ", batch, job.batch);
  if (group != batch || job.norm_group != job.batch)
    compare("--norm-group ", group, job.norm_group);
  for (const auto& [name, range] : saved["dims"].members()) {
    if (!job.dims.contains(name)) range.refuse("this model has no such dimension");
  }
  for (const auto& dim : job.dims) {
    compare(fmt::format("--dim {}=", dim.first), plain_text(saved["dims"][dim.first]),
            range_text(job.range(dim.first)));
  }
  compare("--optimizer ", plain_text(saved["optimizer"]), name_of(job.optimizer.kind));
  const auto momentum = [](bool has) -> std::string_view { return has ? "above 0" : "0"; };
  compare("--momentum ", momentum(saved["momentum"].flag()), momentum(job.optimizer.momentum != 0));
  compare("--precision ", plain_text(saved["precision"]), short_name_of(job.precision));
  if (theirs.empty()) return;
  reject("it was made for a job with {}, but this job has {}. Give the same flags, or plan again.",
         fmt::join(theirs, " and "), fmt::join(ours, " and "));
}

// "4xK80", or "2 nodes (2xV100,1xT4; 4xT4)".
std::string runs_text(const std::vector<DeviceRun>& runs) {
  Texts parts;
  int nodes = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::string text = fmt::format("{}x{}", runs[i].count, runs[i].kind);
    if (i > 0 && runs[i].node == runs[i - 1].node) {
      parts.back() += "," + text;
    } else {
      parts.push_back(text);
    }
    nodes = std::max(nodes, runs[i].node + 1);
  }
  if (nodes <= 1) return first_few(parts, "");
  if (std::ranges::count(parts, parts.front()) == nodes && std::ssize(parts) == nodes)
    return fmt::format("{} nodes of {}", nodes, parts.front());
  return fmt::format("{} nodes ({})", nodes, first_few(parts, "; "));
}

// Only what the user has stated both times. What is measured need only be enough.
void check_budgets(const Cluster& saved, const Cluster& here) {
  for (size_t rank = 0; rank < std::min(saved.size(), here.size()); ++rank) {
    const auto compare = [&](const std::string& whose, Bytes in_plan, Bytes now) {
      if (in_plan == now) return;
      const bool look_alike = format_bytes(in_plan) == format_bytes(now);
      const auto text = [&](Bytes bytes) {
        return look_alike ? counted(bytes, "byte") : format_bytes(bytes);
      };
      reject(
          "it was made for other devices: {} {} in the plan, but {} here. Give the same sizes, "
          "or plan again.",
          whose, text(in_plan), text(now));
    };
    const DeviceSpec &then = saved[rank], &now = here[rank];
    if (then.budget > 0 && now.budget > 0)
      compare(fmt::format("the memory of device {} is", rank), then.budget, now.budget);
    if (then.machine.memory_is_given && now.machine.memory_is_given) {
      compare(fmt::format("the host memory of node {} is", now.machine.index), then.machine.memory,
              now.machine.memory);
    }
  }
}

}  // namespace

DeviceChoice SavedPlan::devices() const {
  const Field saved = document_.root()["devices"];
  saved.allow_only({"list", "cluster", "nodes", "host_bytes", "ranks"});
  DeviceChoice choice;
  if (const auto list = saved.find("list")) choice.list = plain_text(*list);
  if (const auto cluster = saved.find("cluster")) {
    if (!choice.list.empty()) saved.refuse("it has both a list and a cluster");
    choice.cluster_json = cluster->dump();
  }
  if (const auto nodes = saved.find("nodes")) choice.nodes = nodes->integer(1, kMostDevices);
  if (const auto bytes = saved.find("host_bytes"))
    choice.host_memory = bytes->integer(0, kMostBytes);
  at_place(saved, [&] { stated_cluster(choice); });
  return choice;
}

void SavedPlan::check_subject(const PlanSubject& subject) const {
  check_model(document_.root()["model"], subject);
  check_job(document_.root()["job"], subject.job);
}

void SavedPlan::check_devices(const DeviceChoice& choice, const Cluster& cluster) const {
  std::vector<DeviceRun> saved;
  const Field ranks = document_.root()["devices"]["ranks"];
  for (const Field& run : ranks.items()) {
    run.allow_only({"node", "kind", "count"});
    saved.push_back({static_cast<int>(run["node"].integer(0, kMostDevices)),
                     plain_text(run["kind"]),
                     static_cast<int>(run["count"].integer(1, kMostDevices))});
  }
  if (saved.empty()) ranks.refuse("it is empty");
  if (const std::vector<DeviceRun> here = plan_terms::device_runs(cluster); here != saved) {
    reject(
        "it was made for other devices: {}, not {}. Use the same --devices and --nodes, or plan "
        "again.",
        runs_text(saved), runs_text(here));
  }
  check_budgets(stated_cluster(devices()), stated_cluster(choice));
}

}  // namespace pipefit
