#pragma once

// What the loops are written with: operands of any type and layout, and reductions.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/element.h"
#include "ir/random.h"
#include "kernels/kernel.h"

namespace pipefit::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Input {
 public:
  Input(const TensorSpec& spec, const void* data)
      : spec_(spec), data_(data), dense_(spec.is_dense()) {}

  const Extents& shape() const { return spec_.shape; }
  int64_t count() const { return spec_.count(); }

  // Element number `index` in row-major order, whatever the strides.
  template <class T>
  T get(int64_t index) const {
    return load_element<T>(spec_.dtype, data_,
                           dense_ ? index : strided_offset(spec_.shape, spec_.strides, index));
  }
  double operator[](int64_t index) const { return get<double>(index); }

  // The element at these coordinates. Leading ones that the tensor has no axis for are ignored.
  template <class... Coordinates>
  double operator()(Coordinates... coordinates) const {
    const std::array<int64_t, sizeof...(coordinates)> at = {coordinates...};
    const size_t ignored = at.size() - spec_.strides.size();
    int64_t offset = 0;
    for (size_t i = ignored; i < at.size(); ++i) offset += at[i] * spec_.strides[i - ignored];
    return load_element<double>(spec_.dtype, data_, offset);
  }

 private:
  const TensorSpec& spec_;
  const void* data_;
  bool dense_;
};

struct Output {
  DType dtype;
  void* data;
  bool accumulates;
  int64_t count;

  template <class T>
  void put(int64_t index, T value) const {
    if (accumulates) value += load_element<T>(dtype, data, index);
    store_element(dtype, data, index, value);
  }
};

// One call of a kernel. A loop that may run in place reads an element before it writes it.
struct Operands {
  const KernelSpec& spec;
  const KernelArgs& args;

  Input input(size_t index) const { return {spec.inputs.at(index), args.inputs[index]}; }
  Output output(size_t index) const {
    const TensorSpec& tensor = spec.outputs.at(index);
    return {tensor.dtype, args.outputs[index], spec.accumulate, tensor.count()};
  }
  double real(std::string_view name) const { return spec.attributes.real(name); }
  int64_t integer(std::string_view name) const { return spec.attributes.integer(name); }

  // The last input of an op with randomness.
  RandomState random_state() const {
    const auto* state = args.input<int64_t>(args.inputs.size() - 1);
    return {state[0], state[1], state[2]};
  }
};

// The number of elements in the axes [begin, end).
inline int64_t count_between(const Extents& shape, size_t begin, size_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

// The number of rows, if the last axis is a row.
inline int64_t row_count(const Extents& shape) { return count_between(shape, 0, shape.size() - 1); }

// Calls `function` with a zero of the type that the loops compute `dtype` in.
template <class Function>
void with_loop_type(DType dtype, Function function) {
  if (is_float(dtype)) return function(double{});
  function(int64_t{});
}

// Integers wrap around.
inline double plus(double a, double b) { return a + b; }
inline int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

template <class Term>
double sum_of(int64_t count, Term term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

// NaN if any term is.
template <class Term>
double max_of(int64_t count, Term term) {
  double largest = -kInfinity;
  for (int64_t i = 0; i < count; ++i) {
    const double value = term(i);
    if (value > largest || std::isnan(value)) largest = value;
  }
  return largest;
}

template <class Term>
double log_sum_exp(int64_t count, Term term) {
  const double largest = max_of(count, term);
  if (std::isinf(largest)) return largest;
  return largest + std::log(sum_of(count, [&](int64_t i) { return std::exp(term(i) - largest); }));
}

// What dropout multiplies draw number `index` under `key` by.
inline double dropout_factor(uint64_t key, int64_t index, double rate) {
  const bool kept = random_bits(key, static_cast<uint32_t>(index)) >= dropout_threshold(rate);
  return kept ? 1 / (1 - rate) : 0;
}

}  // namespace pipefit::reference
