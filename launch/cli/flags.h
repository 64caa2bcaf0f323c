#pragma once

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "ir/error.h"
#include "ir/text.h"
#include "ir/units.h"

namespace pipefit {

// Adds flags to one group of a command's help. A bad value throws InputError, which names the flag
// and what it takes. A target may be a std::optional.
class Flags {
 public:
  struct Range {
    int64_t least, most;
  };

  Flags(CLI::App& app, std::string group) : app_(app), group_(std::move(group)) {}

  CLI::Option* text(const char* name, const char* kind, std::string& target,
                    const char* help) const {
    return add(name, kind, help, [name, &target](const std::string& value) {
      if (value.empty() || value.starts_with("--"))
        reject("{} needs a value, but got '{}'.", name, value);
      target = value;
    });
  }

  void repeated(const char* name, const char* kind, std::vector<std::string>& target,
                const char* help) const {
    // One at a time, since CLI11 would take "[ab]*[12]" for a list in brackets.
    add(name, kind, help, [&target](const std::string& value) {
      target.push_back(value);
    })->trigger_on_parse();
  }

  template <class Target>
  CLI::Option* integer(const char* name, Target& target, Range range, const char* help) const {
    return add(name, "N", help, [name, range, &target](const std::string& value) {
      const int64_t number = parse_number<int64_t>(value).value_or(range.least - 1);
      if (number < range.least || number > range.most) {
        reject("{} must be a whole number from {} to {}, not '{}'.", name, range.least,
               format_count(range.most), value);
      }
      target = number;
    });
  }

  template <class Target>
  void amount(const char* name, Target& target, const char* help) const {
    add(name, "X", help, [name, &target](const std::string& value) {
      const double number = parse_number<double>(value).value_or(-1);
      if (!std::isfinite(number) || number < 0) {
        reject("{} must be a number of at least 0, not '{}'.", name, value);
      }
      target = number;
    });
  }

  template <class Target, class Parse>
  CLI::Option* parsed(const char* name, const char* kind, Target& target, Parse parse,
                      const char* help) const {
    return add(name, kind, help, [name, parse, &target](const std::string& value) {
      try {
        target = parse(value);
      } catch (const InputError& error) {
        reject("{}: {}", name, error.what());
      }
    });
  }

  template <class Target>
  void choice(const char* name, Target& target,
              const std::vector<std::pair<std::string, Target>>& choices, const char* help) const {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& entry : choices) words.push_back(entry.first);
    word(name, words, help, [&target, choices](size_t index) { target = choices[index].second; });
  }

  void word(const char* name, const std::vector<std::string>& words, const char* help,
            const std::function<void(size_t)>& chosen = {}) const {
    add(name, fmt::format("{}", fmt::join(words, "|")), help, [=](const std::string& value) {
      const auto found = std::ranges::find(words, lower_case(value));
      if (found == words.end())
        reject("{} cannot be '{}'. {}", name, value, suggestion(value, words));
      if (chosen) chosen(found - words.begin());
    });
  }

 private:
  CLI::Option* add(const char* name, const std::string& kind, const char* help,
                   const std::function<void(const std::string&)>& store) const {
    return app_.add_option_function<std::string>(name, store, help)->type_name(kind)->group(group_);
  }

  CLI::App& app_;
  std::string group_;
};

inline std::vector<std::string> flags_of(const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

}  // namespace pipefit
