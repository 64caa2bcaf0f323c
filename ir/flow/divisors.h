#pragma once

// Recognises the values by which a term of the loss may be divided.

#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/batch_flow.h"
#include "ir/builder.h"

namespace pipefit::flow {

// max(count + offset, least), or 1 without a count. See LossTerm.
struct Divisor {
  ValueId count = kNone;  // A total of one element, in any shape and number type.
  double offset = 0;
  double least = -std::numeric_limits<double>::infinity();

  bool operator==(const Divisor&) const = default;
};

// A value each of whose elements is scale * factor * divisor.
struct Denominator {
  Divisor divisor;
  double scale = 1;
  Tensor factor;  // Optional. It has the value's type, and is neither a total nor mixed.
};

// The number that all elements of a value are, if the graph says.
std::optional<double> constant_in(const Graph& graph, ValueId value);

// `0 < value` if it is `positive`, and else `value == 0`.
struct ZeroTest {
  ValueId value = kNone;
  bool positive = false;
};

std::optional<ZeroTest> zero_test_in(const Graph& graph, ValueId condition);

// Whether each piece of the batch can compute its part of the value, as it is, by itself.
bool is_local(const Flow& flow);

class Divisors {
 public:
  // A count may read the weights in `frozen`, and no others.
  Divisors(Builder& builder, BatchFlow& flow, std::set<ValueId> frozen)
      : builder_(builder), flow_(flow), frozen_(std::move(frozen)) {}

  std::optional<Denominator> find(ValueId value, int depth = 0);

  // The divisor that is just that many. Equal sizes give equal divisors.
  Divisor of_size(const Dim& size);

  bool depends_on_weights(ValueId value);

 private:
  std::optional<Denominator> from_inputs(const Node& node, int depth);
  std::optional<Denominator> from_two_inputs(const Node& node, int depth);
  std::optional<Denominator> from_guard(const Node& where, int depth);
  std::optional<Denominator> from_size(const Dim& size);

  Builder& builder_;
  BatchFlow& flow_;
  std::set<ValueId> frozen_;
  std::map<std::string, ValueId> sizes_;
  std::vector<bool> depends_on_weights_;
};

}  // namespace pipefit::flow
