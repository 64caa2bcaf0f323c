#include "ir/dim.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/error.h"
#include "ir/units.h"

namespace pipefit {
namespace {

int64_t rounded_down(int64_t numerator, int64_t divisor) {
  if (divisor <= 0) reject("a size is divided by {}", divisor);
  return numerator / divisor - (numerator % divisor < 0 ? 1 : 0);
}

// For a function that is monotonic in each argument.
template <class Function>
Dim::Bounds at_corners(Dim::Bounds a, Dim::Bounds b, const Function& function) {
  const auto [least, most] = std::minmax({function(a.least, b.least), function(a.least, b.most),
                                          function(a.most, b.least), function(a.most, b.most)});
  return {least, most};
}

}  // namespace

struct Dim::Function {
  enum class Kind { kQuotient, kMinimum };

  Kind kind;
  Dim left, right;

  int64_t apply(int64_t a, int64_t b) const {
    return kind == Kind::kQuotient ? rounded_down(a, b) : std::min(a, b);
  }
};

int64_t Dim::Factor::evaluate(const Bindings& bindings) const {
  if (function) {
    return function->apply(function->left.evaluate(bindings), function->right.evaluate(bindings));
  }
  const auto found = bindings.find(text);
  if (found == bindings.end()) fail("the dimension '{}' has no value", text);
  return found->second;
}

Dim::Bounds Dim::Factor::bounds(const Bindings& smallest, const Bindings& largest) const {
  if (!function) return {evaluate(smallest), evaluate(largest)};
  Bounds right = function->right.bounds(smallest, largest);
  if (function->kind == Function::Kind::kQuotient) right.least = std::max<int64_t>(right.least, 1);
  return at_corners(function->left.bounds(smallest, largest), right,
                    [&](int64_t a, int64_t b) { return function->apply(a, b); });
}

bool Dim::Factor::depends_on(std::string_view symbol) const {
  if (!function) return text == symbol;
  return function->left.depends_on(symbol) || function->right.depends_on(symbol);
}

Dim Dim::symbol(std::string name) { return from_terms({{Product{{std::move(name)}}, 1}}); }

Dim Dim::from_terms(Terms terms) {
  Dim dim(terms[Product{}]);
  std::erase_if(terms, [](const auto& term) { return term.first.empty() || term.second == 0; });
  if (!terms.empty()) dim.terms_ = std::make_shared<const Terms>(std::move(terms));
  return dim;
}

Dim::Terms Dim::all_terms() const {
  Terms terms = terms_ ? *terms_ : Terms{};
  if (constant_ != 0) terms[Product{}] = constant_;
  return terms;
}

int64_t Dim::constant() const {
  if (terms_) fail("a fixed size is needed, but {} varies", text());
  return constant_;
}

int64_t Dim::evaluate(const Bindings& bindings) const {
  if (!terms_) return constant_;
  int64_t sum = constant_;
  for (const auto& [product, coefficient] : *terms_) {
    int64_t term = coefficient;
    for (const Factor& factor : product) term = checked_multiply(term, factor.evaluate(bindings));
    sum = checked_add(sum, term);
  }
  return sum;
}

Dim::Bounds Dim::bounds(const Bindings& smallest, const Bindings& largest) const {
  Bounds sum{constant_, constant_};
  if (!terms_) return sum;
  for (const auto& [product, coefficient] : *terms_) {
    Bounds term{coefficient, coefficient};
    for (const Factor& factor : product) {
      term = at_corners(term, factor.bounds(smallest, largest), checked_multiply);
    }
    sum = {checked_add(sum.least, term.least), checked_add(sum.most, term.most)};
  }
  return sum;
}

bool Dim::depends_on(std::string_view symbol) const {
  return terms_ && std::ranges::any_of(*terms_, [&](const auto& term) {
           return std::ranges::any_of(term.first,
                                      [&](const Factor& f) { return f.depends_on(symbol); });
         });
}

std::optional<Dim> Dim::without_factor(std::string_view symbol) const {
  Terms quotient;
  for (const auto& [product, coefficient] : all_terms()) {
    Product rest = product;
    const auto factor = std::ranges::find(rest, symbol, &Factor::text);
    if (factor == rest.end()) return std::nullopt;
    rest.erase(factor);
    quotient[rest] = coefficient;
  }
  return from_terms(std::move(quotient));
}

std::string Dim::text() const {
  if (!terms_) return std::to_string(constant_);
  std::string out;
  for (const auto& [product, coefficient] : *terms_) {
    if (coefficient < 0 || !out.empty()) out += coefficient < 0 ? "-" : "+";
    if (std::abs(coefficient) != 1) out += fmt::format("{}*", std::abs(coefficient));
    for (const Factor& factor : product)
      out += (&factor == product.data() ? "" : "*") + factor.text;
  }
  return constant_ == 0 ? out : fmt::format("{}{:+}", out, constant_);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.terms_ || !b.terms_) {
    Dim sum = a.terms_ ? a : b;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  Dim::Terms terms = a.all_terms();
  for (const auto& [product, coefficient] : b.all_terms()) {
    terms[product] = checked_add(terms[product], coefficient);
  }
  return Dim::from_terms(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (!a.terms_ && !b.terms_) return checked_multiply(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  Dim::Terms terms;
  const Dim::Terms right_terms = b.all_terms();
  for (const auto& [left, left_coefficient] : a.all_terms()) {
    for (const auto& [right, right_coefficient] : right_terms) {
      Dim::Product product;
      std::ranges::merge(left, right, std::back_inserter(product));
      int64_t& coefficient = terms[product];
      coefficient = checked_add(coefficient, checked_multiply(left_coefficient, right_coefficient));
    }
  }
  return Dim::from_terms(std::move(terms));
}

// The same size gets the same form however it was reached, as far as that is cheap to see: whole
// multiples move out of the quotient, common factors cancel, and a quotient of a quotient is one.
// So (h - 1) / 2 + 1 is (h + 1) / 2, and h / 2 / 2 is h / 4.
Dim floor_div(const Dim& numerator, const Dim& divisor) {
  using Function = Dim::Function;
  const Dim::Terms below = divisor.all_terms();
  if (divisor.is_constant()) rounded_down(0, divisor.constant());  // Refuses what is not positive.
  Dim::Terms whole;
  Dim::Terms rest = numerator.all_terms();
  for (auto& [product, coefficient] : rest) {
    const auto& [factors, scale] = *below.begin();
    if (below.size() > 1 || scale < 0 || !std::ranges::includes(product, factors)) continue;
    Dim::Product others;
    std::ranges::set_difference(product, factors, std::back_inserter(others));
    whole[others] = rounded_down(coefficient, scale);
    coefficient -= whole[others] * scale;
  }
  Dim outside = Dim::from_terms(std::move(whole));
  const Dim remainder = Dim::from_terms(std::move(rest));
  if (remainder == 0 || (remainder.is_constant() && divisor.is_constant())) return outside;

  if (divisor.is_constant()) {
    int64_t common = divisor.constant();
    for (const auto& term : *remainder.terms_) common = std::gcd(common, term.second);
    if (common > 1) {
      return outside + floor_div(floor_div(remainder, common), divisor.constant() / common);
    }
    for (const auto& [product, coefficient] : *remainder.terms_) {
      const Function* inner = product.size() == 1 ? product[0].function.get() : nullptr;
      if (coefficient != 1 || !inner || inner->kind != Function::Kind::kQuotient ||
          !inner->right.is_constant()) {
        continue;
      }
      const Dim others = remainder - Dim::from_terms({{product, 1}});
      return outside + floor_div(inner->left + others * inner->right, divisor * inner->right);
    }
  }
  Dim::Factor factor{
      fmt::format("floor(({})/({}))", remainder.text(), divisor.text()),
      std::make_shared<const Function>(Function::Kind::kQuotient, remainder, divisor)};
  return outside + Dim::from_terms({{Dim::Product{std::move(factor)}, 1}});
}

Dim min_of(const Dim& a, const Dim& b) {
  if (const Dim excess = a - b; excess.is_constant()) return excess.constant() < 0 ? a : b;
  if (b.text() < a.text()) return min_of(b, a);
  Dim::Factor factor{fmt::format("min({},{})", a.text(), b.text()),
                     std::make_shared<const Dim::Function>(Dim::Function::Kind::kMinimum, a, b)};
  return Dim::from_terms({{Dim::Product{std::move(factor)}, 1}});
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ &&
         (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && *a.terms_ == *b.terms_));
}

}  // namespace pipefit
