#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pipefit {

// A value for each named dimension.
using Bindings = std::map<std::string, int64_t, std::less<>>;

// The dimension that counts examples. Replicas and micro-batches each see a part of it.
inline constexpr const char* kBatch = "batch";

// How many consecutive examples share the statistics of a batch norm. A micro-batch holds whole
// groups, of which only the batch's last may be short.
inline constexpr const char* kNormGroup = "norm_group";

// A size that may depend on named dimensions: a polynomial with integer coefficients in them, in
// rounded quotients and in minima, kept in a canonical form so that equal polynomials compare
// equal. Cheap to copy.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  static Dim symbol(std::string name);

  bool is_constant() const { return !terms_; }
  int64_t constant() const;  // Throws unless is_constant().
  int64_t evaluate(const Bindings& bindings) const;
  bool depends_on(std::string_view symbol) const;
  std::string text() const;

  // No value lies outside this while each dimension stays between its two values, which must not be
  // negative. It is exact for a size that only grows with each dimension.
  struct Bounds {
    int64_t least = 0, most = 0;
  };
  Bounds bounds(const Bindings& smallest, const Bindings& largest) const;

  // The quotient, if every term has `symbol` as a factor.
  std::optional<Dim> without_factor(std::string_view symbol) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);

  // Rounds down. The divisor must be positive.
  friend Dim floor_div(const Dim& numerator, const Dim& divisor);

  friend Dim min_of(const Dim& a, const Dim& b);

 private:
  struct Function;

  // A symbol, or a function of two sizes. Its text identifies it.
  struct Factor {
    std::string text;
    std::shared_ptr<const Function> function;

    int64_t evaluate(const Bindings& bindings) const;
    Bounds bounds(const Bindings& smallest, const Bindings& largest) const;
    bool depends_on(std::string_view symbol) const;
    bool operator==(const Factor& other) const { return text == other.text; }
    auto operator<=>(const Factor& other) const { return text <=> other.text; }
  };
  using Product = std::vector<Factor>;  // Sorted; empty for the constant term.
  using Terms = std::map<Product, int64_t>;

  static Dim from_terms(Terms terms);
  Terms all_terms() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;  // Null or not empty. No zero and no constant term.
};

}  // namespace pipefit
