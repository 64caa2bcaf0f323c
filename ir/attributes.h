#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "ir/tensor_type.h"

namespace pipefit {

// The named settings of one use of an op. Sizes may be symbolic in a graph; a kernel sees them
// bound. A getter throws if the attribute is missing or of another kind.
class Attributes {
 public:
  using Value = std::variant<double, DType, Shape>;

  Attributes& set(const std::string& name, Value value);
  Attributes& set_real(const std::string& name, double value) { return set(name, value); }
  Attributes& set_dtype(const std::string& name, DType value) { return set(name, value); }
  Attributes& set_dim(const std::string& name, const Dim& value) { return set(name, Shape{value}); }
  Attributes& set_dims(const std::string& name, const Shape& value) { return set(name, value); }

  bool has(std::string_view name) const { return values_.contains(name); }
  const std::map<std::string, Value, std::less<>>& all() const { return values_; }

  double real(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const Dim& dim(std::string_view name) const;
  const Shape& dims(std::string_view name) const;
  int64_t integer(std::string_view name) const { return dim(name).constant(); }
  Extents integers(std::string_view name) const { return evaluate(dims(name), {}); }
  bool flag(std::string_view name) const { return integer(name) != 0; }

  Attributes bound(const Bindings& bindings) const;
  std::string text() const;  // Different attributes have different texts.
  bool operator==(const Attributes&) const = default;

 private:
  template <class T>
  const T& get(std::string_view name) const;

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace pipefit
