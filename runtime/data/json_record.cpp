#include "runtime/data/json_record.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "ir/error.h"

namespace pipefit {
namespace {

constexpr size_t kMostAxes = 16;
constexpr int64_t kUnknown = -1;

std::optional<size_t> first_own_field(const Schema& schema) {
  for (size_t index = 0; index < schema.fields.size(); ++index) {
    const Field& field = schema.fields[index];
    if (field.needed && field.fallback == Input::Fallback::kNothing) return index;
  }
  return std::nullopt;
}

// Takes the parser's events. It builds no tree, so a line's depth and other keys cost nothing.
class RecordBuilder {
 public:
  explicit RecordBuilder(const Schema& schema) : schema_(schema), record_(schema.fields.size()) {}

  Record take() { return std::move(record_); }

  const std::vector<std::string>& ignored_lists() const { return ignored_lists_; }

  bool null() {
    if (depth_ != 1 || !open_.empty()) return other("null");
    return true;
  }
  bool boolean(bool value) { return number(int64_t{value}); }
  bool number_integer(int64_t value) { return number(value); }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return number(static_cast<double>(value));
    return number(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return number(value); }
  bool string(const std::string& /*text*/) { return other("a string"); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return other("bytes"); }

  bool start_object(size_t /*size*/) {
    if (depth_ > 0) other("an object");
    ++depth_;
    return true;
  }
  bool end_object() {
    --depth_;
    return true;
  }
  bool key(const std::string& name) {
    if (depth_ != 1) return true;
    field_ = schema_.find(name);
    if (field_) record_[*field_].reset();
    for (size_t index = 0; !field_ && index < record_.size(); ++index) {
      if (!record_[index] && !name.empty() && other_name(schema_.fields[index], schema_) == name) {
        field_ = index;
      }
    }
    if (!field_) ignored_key_ = name;
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (depth_++ == 0) field_ = first_own_field(schema_);
    if (!field_ && depth_ == 2) ignored_lists_.push_back(ignored_key_);
    if (!field_) return true;
    Item& item = enter();
    if (open_.size() == item.shape.size()) {
      if (has_numbers(item) || open_.size() == kMostAxes) reject_ragged();
      item.shape.push_back(kUnknown);
    }
    open_.push_back(0);
    return true;
  }
  bool end_array() {
    --depth_;
    if (!field_) return true;
    int64_t& size = record_[*field_]->shape[open_.size() - 1];
    if (size != kUnknown && size != open_.back()) reject_ragged();
    size = open_.back();
    open_.pop_back();
    return true;
  }

  static bool parse_error(size_t position, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    // The library's text ends with what it read, which may be long or not printable.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    reject("it is not JSON at column {}: {:.100}. Each line must be one whole example.", position,
           cause.substr(0, cause.find("; last read")));
  }

 private:
  static bool has_numbers(const Item& item) {
    return !item.integers.empty() || !item.reals.empty();
  }

  // The item that the next value belongs to.
  Item& enter() {
    if (!open_.empty()) ++open_.back();
    std::optional<Item>& item = record_[*field_];
    return item ? *item : item.emplace();
  }

  bool number(auto value) {
    if (depth_ == 0) return other("a single value");
    if (!field_) return true;
    Item& item = enter();
    if (open_.size() != item.shape.size()) reject_ragged();
    item.append(schema_.fields[*field_], value);
    return true;
  }

  bool other(const char* what) const {
    if (depth_ == 0) reject("it is {}, but an example is an object or a list of ids.", what);
    if (field_) {
      reject("'{}' has {}, but the model takes numbers.{}", schema_.fields[*field_].name, what,
             depth_ == std::ssize(open_) ? " Put each example on a line of its own." : "");
    }
    return true;
  }

  [[noreturn]] void reject_ragged() const {
    reject("the lists in '{}' differ in length or depth.", schema_.fields[*field_].name);
  }

  const Schema& schema_;
  Record record_;
  int64_t depth_ = 0;
  std::optional<size_t> field_;  // None within a key that is ignored.
  Extents open_;                 // The values so far in each of the field's open lists.
  std::string ignored_key_;
  std::vector<std::string> ignored_lists_;
};

}  // namespace

Record parse_record(std::string_view line, const Schema& schema) {
  RecordBuilder builder(schema);
  nlohmann::json::sax_parse(line.data(), line.data() + line.size(), &builder);
  return builder.take();
}

std::vector<std::string> ignored_lists(std::string_view line, const Schema& schema) {
  RecordBuilder builder(schema);
  nlohmann::json::sax_parse(line.data(), line.data() + line.size(), &builder);
  return builder.ignored_lists();
}

}  // namespace pipefit
