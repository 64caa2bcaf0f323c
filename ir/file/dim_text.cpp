#include "ir/file/dim_text.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

// Each halving of an image's size nests one quotient in another.
constexpr int kMostDepth = 64;
constexpr size_t kMostLetters = 8192;
// Multiplying out takes time and memory that grow exponentially with the length of a text.
constexpr int64_t kMostTerms = 256;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_name_letter(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z') || static_cast<unsigned char>(letter) >= 0x80;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Dim whole() {
    if (text_.size() > kMostLetters) refuse("it is too long");
    Dim size = sum(0).size;
    if (next() != '\0' || at_ != text_.size()) refuse("something follows its end");
    return size;
  }

  std::vector<std::string> names;

 private:
  struct Parsed {
    Dim size;
    int64_t terms = 1;  // At most.
  };

  [[noreturn]] void refuse(std::string_view reason) const {
    constexpr size_t kShown = 60;
    size_t shown = std::min(text_.size(), kShown);
    while (shown > 0 && shown < text_.size() && (text_[shown] & 0xc0) == 0x80) --shown;
    reject("'{}{}' is not a size: {}", text_.substr(0, shown), shown < text_.size() ? "..." : "",
           reason);
  }

  char next() {
    while (at_ < text_.size() && text_[at_] == ' ') ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool take(char letter) {
    if (next() != letter) return false;
    ++at_;
    return true;
  }

  void expect(char letter) {
    if (!take(letter)) refuse(fmt::format("a '{}' is missing", letter));
  }

  Parsed sum(int depth) {
    if (depth > kMostDepth) refuse("it is nested too deeply");
    Parsed total{.terms = 0};
    for (bool minus = take('-');; minus = text_[at_ - 1] == '-') {
      const Parsed term = product(depth);
      total = {minus ? total.size - term.size : total.size + term.size, total.terms + term.terms};
      if (total.terms > kMostTerms) refuse("it has too many terms");
      if (!take('+') && !take('-')) return total;
    }
  }

  Parsed product(int depth) {
    Parsed total = factor(depth);
    for (int factors = 1; take('*'); ++factors) {
      const Parsed more = factor(depth);
      total.terms *= more.terms;
      if (total.terms > kMostTerms || factors > kMostDepth) refuse("it has too many terms");
      total.size = total.size * more.size;
    }
    return total;
  }

  Parsed factor(int depth) {
    if (take('(')) {
      Parsed inside = sum(depth + 1);
      expect(')');
      return inside;
    }
    const size_t start = at_;
    while (at_ < text_.size() && is_name_letter(text_[at_])) ++at_;
    const std::string_view word = text_.substr(start, at_ - start);
    if (word.empty()) refuse("a number or a name is missing");
    if (is_digit(word[0])) {
      const auto number = parse_number<int64_t>(word);
      if (!number) refuse("a number in it is not a 64-bit integer");
      return {*number};
    }
    if ((word == "floor" || word == "min") && take('(')) return function(word == "floor", depth);
    if (std::ranges::find(names, word) == names.end()) names.emplace_back(word);
    return {Dim::symbol(std::string(word))};
  }

  Parsed function(bool is_quotient, int depth) {
    if (depth >= kMostDepth) refuse("it is nested too deeply");
    const Parsed left = is_quotient ? product(depth + 1) : sum(depth + 1);
    expect(is_quotient ? '/' : ',');
    const Parsed right = is_quotient ? factor(depth + 1) : sum(depth + 1);
    expect(')');
    Dim size = is_quotient ? floor_div(left.size, right.size) : min_of(left.size, right.size);
    const std::string text = size.text();
    if (text.size() > kMostLetters) refuse("it is too long");
    // Whole terms may have moved out of the function.
    return {std::move(size), std::ssize(terms_of(text))};
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

Dim parse_dim(std::string_view text) { return Parser(text).whole(); }

std::vector<std::string> dimensions_in(const Dim& size) {
  if (size.is_constant()) return {};
  const std::string text = size.text();
  Parser parser(text);
  parser.whole();
  return std::move(parser.names);
}

std::vector<DimTerm> terms_of(std::string_view text) {
  std::vector<DimTerm> terms(1);
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    const char letter = at < text.size() ? text[at] : '*';
    depth += (letter == '(' ? 1 : 0) - (letter == ')' ? 1 : 0);
    if (depth > 0 || (letter != '+' && letter != '-' && letter != '*')) continue;
    const std::string_view factor = text.substr(start, at - start);
    if (const auto number = parse_number<int64_t>(factor)) {
      terms.back().coefficient *= *number;
    } else if (!factor.empty()) {
      terms.back().factors.emplace_back(factor);
    }
    if (letter != '*' && at > 0) terms.emplace_back();
    if (letter == '-') terms.back().coefficient = -1;
    start = at + 1;
  }
  return terms;
}

bool is_dimension_name(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_name_letter);
}

}  // namespace pipefit
