#include "ir/dim_division.h"

#include <algorithm>
#include <iterator>

#include "ir/file/dim_text.h"

namespace pipefit {
namespace {

// The first in an order that multiplication keeps.
DimTerm leading_term(const Dim& size) {
  return std::ranges::max(terms_of(size.text()), [](const DimTerm& a, const DimTerm& b) {
    if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
    return a.factors < b.factors;
  });
}

}  // namespace

// Long division. Each round finds one term of the quotient.
std::optional<Dim> exact_quotient(const Dim& numerator, const Dim& divisor) {
  constexpr int kMostRounds = 256;
  if (divisor == 0) return std::nullopt;
  if (divisor == 1) return numerator;
  if (divisor == numerator) return 1;
  const DimTerm below = leading_term(divisor);
  Dim quotient, rest = numerator;
  for (int round = 0; rest != 0; ++round) {
    const DimTerm above = leading_term(rest);
    if (round == kMostRounds || above.coefficient % below.coefficient != 0 ||
        !std::ranges::includes(above.factors, below.factors)) {
      return std::nullopt;
    }
    std::vector<std::string> factors;
    std::ranges::set_difference(above.factors, below.factors, std::back_inserter(factors));
    Dim term = above.coefficient / below.coefficient;
    for (const std::string& factor : factors) term = term * parse_dim(factor);
    quotient = quotient + term;
    rest = rest - term * divisor;
  }
  return quotient;
}

}  // namespace pipefit
