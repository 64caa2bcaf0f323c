#include "launch/job/parameters.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

constexpr size_t kMostSuggested = 12;
constexpr std::string_view kVectors = "@1d";

// The weight's names, and those of all modules that it lies in.
std::vector<std::string> paths_of(const Model& model, const Weight& weight) {
  std::vector<std::string> names = weight.aliases, paths;
  names.push_back(model.graph.value(weight.value).name);
  for (const std::string& name : names) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      paths.push_back(name.substr(0, dot));
    }
    paths.push_back(name);
  }
  return paths;
}

bool matches(const std::string& glob, const std::vector<std::string>& paths) {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return path == glob || fnmatch(glob.c_str(), path.c_str(), 0) == 0;
  });
}

std::string advice_on(const std::string& glob, const Model& model) {
  std::set<std::string> known;
  for (const Weight& weight : model.weights) {
    const std::vector<std::string> paths = paths_of(model, weight);
    if (weight.kind == Weight::Kind::kParameter) {
      known.insert(paths.begin(), paths.end());
    } else if (matches(glob, paths)) {
      return fmt::format("{} is a buffer, which no gradient changes.", paths.back());
    }
  }
  std::vector<std::string> paths(known.begin(), known.end());
  if (matches("*." + glob, paths)) return fmt::format("Did you mean '*.{}'?", glob);
  std::string close = suggestion(glob, paths);
  if (paths.size() <= kMostSuggested || close.ends_with('?')) return close;
  std::ranges::stable_sort(paths, {},
                           [](const std::string& path) { return std::ranges::count(path, '.'); });
  paths.resize(kMostSuggested);
  return fmt::format("The outermost names are {}, ...", fmt::join(paths, ", "));
}

// Their places among the model's weights. There is at least one.
std::vector<size_t> parameters_chosen(std::string_view flag, const std::string& text,
                                      const Model& model) {
  const std::string glob = text.ends_with('.') ? text + "*" : text;
  std::vector<size_t> chosen;
  for (size_t place = 0; place < model.weights.size(); ++place) {
    const Weight& weight = model.weights[place];
    if (weight.kind != Weight::Kind::kParameter) continue;
    if (glob == kVectors ? model.graph.value(weight.value).type.shape.size() <= 1
                         : matches(glob, paths_of(model, weight))) {
      chosen.push_back(place);
    }
  }
  if (chosen.empty()) {
    reject("{} '{}' matches no parameter of {}. {}", flag, text, model.name,
           advice_on(glob, model));
  }
  return chosen;
}

// `text` is the whole of the flag's value.
void apply_setting(const std::string& text, const std::string& setting, const Job& job,
                   Optimizer::Group& group) {
  const std::vector<std::string> sides = split_text(setting, '=');
  const double value = sides.size() == 2 ? parse_number<double>(sides[1]).value_or(-1) : -1;
  if (sides[0] != "lr" && sides[0] != "weight-decay" && sides[0] != "weight_decay") {
    reject("--param-group {}: there is no setting '{}'. {}", text, sides[0],
           suggestion(sides[0], {"lr", "weight-decay"}));
  }
  if (!std::isfinite(value) || value < 0)
    reject("--param-group {}: {} must be a number of at least 0.", text, sides[0]);
  if (sides[0] != "lr") {
    group.weight_decay = value;
  } else if (job.learning_rate.peak > 0) {
    group.rate_factor = value / job.learning_rate.peak;
  } else {
    reject("--param-group {}: a group's rate follows --lr, which so cannot be 0. Use --freeze.",
           text);
  }
}

}  // namespace

void freeze(Model& model, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    for (const size_t place : parameters_chosen("--freeze", glob, model))
      model.weights[place].trainable = false;
  }
  if (!globs.empty() && std::ranges::none_of(model.weights, &Weight::trainable)) {
    reject("--freeze leaves nothing of {} to train.", model.name);
  }
}

void group_parameters(const std::vector<std::string>& texts, Model& model, Job& job) {
  const Optimizer::Group usual{.weight_decay = job.optimizer.weight_decay};
  std::vector<Optimizer::Group> wanted(model.weights.size(), usual);
  for (const std::string& text : texts) {
    const size_t colon = text.rfind(':');
    if (colon == std::string::npos)
      reject("--param-group {}: write it as GLOB:lr=X, GLOB:weight-decay=X or both.", text);
    for (const size_t place : parameters_chosen("--param-group", text.substr(0, colon), model)) {
      for (const std::string& setting : split_text(text.substr(colon + 1), ','))
        apply_setting(text, setting, job, wanted[place]);
    }
  }
  std::vector<Optimizer::Group>& groups = job.optimizer.groups;
  for (size_t place = 0; place < wanted.size(); ++place) {
    Weight& weight = model.weights[place];
    if (!weight.trainable || wanted[place] == usual) continue;
    auto found = std::ranges::find(groups, wanted[place]);
    if (found == groups.end()) found = groups.insert(found, wanted[place]);
    weight.group = 1 + static_cast<int>(found - groups.begin());
  }
}

}  // namespace pipefit
