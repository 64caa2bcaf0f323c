#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

void dropout(const Operands& o) {
  const Input x = o.input(0);
  const Output y = o.output(0);
  const RandomState state = o.random_state();
  const double rate = o.real("rate");
  const int64_t stream = o.integer("stream"), examples = o.integer("examples"),
                inner = o.integer("inner");
  const bool uniform = o.spec.attributes.has("uniform") && o.spec.attributes.flag("uniform");
  const auto draw = [&](uint64_t key, int64_t index) {
    if (!uniform) return dropout_factor(key, index, rate);
    return rate == 0 ? 0.5 : ((random_bits(key, index) >> 9) + 0.5) * 0x1p-23;
  };
  const auto factor = [&](int64_t i) {
    if (examples == 0) return draw(stream_key(state, stream), i);
    const int64_t outer = i / inner / examples, example = i / inner % examples;
    return draw(example_key(state, stream, example), outer * inner + i % inner);
  };
  for (int64_t i = 0; i < y.count; ++i) {
    const double kept = factor(i);
    y.put(i, kept != 0 ? x[i] * kept : 0);
  }
}

}  // namespace

std::vector<Loop> dropout_loops() { return {{"dropout", dropout}}; }

}  // namespace pipefit::reference
