#include "ir/file/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/text.h"
#include "ir/units.h"

namespace pipefit::json {
namespace {

// The parser spends some hundred bytes on each value.
void check_size(std::string_view text) {
  constexpr int kMostDepth = 32;
  constexpr int64_t kMostValues = 16'000'000;
  int64_t depth = 0, values = 0, line = 1;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\n') ++line;
    if (letter == '\0') reject("line {}: it is not JSON: it has a zero byte", line);
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++at;
    } else if (letter == '[' || letter == '{') {
      if (++depth > kMostDepth)
        reject("line {}: it is nested too deeply, over {} levels", line, kMostDepth);
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == ',' && ++values == kMostValues) {
      reject("line {}: it has over {} values", line, format_count(kMostValues));
    }
  }
}

// The library's message, without its own code and the bytes that it last read.
std::string_view cause_of(const nlohmann::json::exception& error) {
  constexpr size_t kMostLetters = 200;
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find("] ") + 2);
  return cause.substr(0, std::min(cause.find("; last read"), kMostLetters));
}

}  // namespace

Document::Document(std::string_view text) {
  check_size(text);
  try {
    root_ = std::make_shared<const nlohmann::json>(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    reject("it is not JSON, or is cut short: {}", cause_of(error));
  }
}

bool Field::is_text() const { return value_->is_string(); }

bool Field::is_list() const { return value_->is_array(); }

std::string Field::text() const {
  if (!is_text()) expected("a string");
  return value_->get_ref<const std::string&>();
}

bool Field::flag() const {
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

int64_t Field::integer(int64_t least, int64_t most) const {
  const bool fits = value_->is_number_unsigned() ? value_->get<uint64_t>() <= INT64_MAX
                                                 : value_->is_number_integer();
  if (!fits) expected("a 64-bit integer");
  const auto value = value_->get<int64_t>();
  if (value < least) expected(fmt::format("at least {}", least));
  if (value > most) expected(fmt::format("at most {}", most));
  return value;
}

double Field::real() const {
  if (value_->is_number()) return value_->get<double>();
  const std::string word = is_text() ? text() : "";
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word != "inf" && word != "-inf") expected("a number");
  return (word == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

std::vector<Field> Field::items() const {
  if (!is_list()) expected("a list");
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) {
    items.emplace_back(item, fmt::format("{}[{}]", place_, items.size()));
  }
  return items;
}

Field Field::member(std::string_view key, const nlohmann::json& value) const {
  const std::string shown = excerpt(key);
  return {value, fmt::format("{}{}{}", place_, place_.empty() ? "" : ".",
                             std::string_view(shown).substr(1, shown.size() - 2))};
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!value_->is_object()) expected("an object");
  std::vector<std::pair<std::string, Field>> members;
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, member(key, value));
  }
  return members;
}

std::string Field::dump() const { return value_->dump(); }

std::optional<Field> Field::find(std::string_view key) const {
  if (!value_->is_object()) expected("an object");
  const auto found = value_->find(key);
  return found == value_->end() ? std::nullopt : std::optional(member(key, *found));
}

Field Field::operator[](std::string_view key) const {
  std::optional<Field> found = find(key);
  if (!found) refuse(fmt::format("\"{}\" is missing", key));
  return std::move(*found);
}

std::vector<Field> Field::items_of(std::string_view key) const {
  const std::optional<Field> list = find(key);
  return list ? list->items() : std::vector<Field>();
}

void Field::allow_only(std::initializer_list<std::string_view> keys) const {
  if (!value_->is_object()) expected("an object");
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    const std::string shown = excerpt(key);
    refuse(fmt::format("there is no key {}. {}", shown,
                       suggestion(shown.substr(1, shown.size() - 2), {keys.begin(), keys.end()})));
  }
}

void Field::refuse(std::string_view problem) const {
  reject("{}{}{}", place_, place_.empty() ? "" : ": ", problem);
}

void Field::expected(std::string_view what) const {
  const std::string found = is_text()             ? excerpt(text())
                            : is_list()           ? "a list"
                            : value_->is_object() ? "an object"
                                                  : value_->dump();
  refuse(fmt::format("it must be {}, but is {}", what, found));
}

std::string quoted(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return fmt::format("\"{}\"", text);
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string number(double value) {
  if (std::isnan(value)) return "\"nan\"";
  if (std::isinf(value)) return value > 0 ? "\"inf\"" : "\"-inf\"";
  // As an integer, -0 would lose its sign.
  const std::string shortest = fmt::format("{}", value);
  return shortest.find_first_of(".e") == std::string::npos ? shortest + ".0" : shortest;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMostLetters = 100;
  if (text.size() <= kMostLetters) return quoted(text);
  return json::quoted(fmt::format("{}...", text.substr(0, kMostLetters)));
}

}  // namespace pipefit::json
