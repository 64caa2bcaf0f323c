#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

void fill(const Operands& o) {
  const Output y = o.output(0);
  const double value = o.real("value");
  for (int64_t i = 0; i < y.count; ++i) y.put(i, value);
}

void size(const Operands& o) { o.output(0).put(0, o.integer("size")); }

void iota(const Operands& o) {
  const Output y = o.output(0);
  for (int64_t i = 0; i < y.count; ++i) y.put(i, i);
}

// Seen as [outer, rest], each piece gives a part of every row of the output.
void concat(const Operands& o) {
  const Output y = o.output(0);
  const Extents& shape = o.spec.outputs[0].shape;
  const auto axis = static_cast<size_t>(o.integer("axis"));
  const int64_t row = count_between(shape, axis, shape.size());
  int64_t start = 0;
  for (size_t index = 0; index < o.spec.inputs.size(); ++index) {
    const Input piece = o.input(index);
    const int64_t part = count_between(piece.shape(), axis, shape.size());
    for (int64_t i = 0, count = piece.count(); i < count; ++i) {
      const int64_t at = i / part * row + start + i % part;
      if (is_float(y.dtype)) {
        y.put(at, piece[i]);
      } else {
        y.put(at, piece.get<int64_t>(i));
      }
    }
    start += part;
  }
}

}  // namespace

std::vector<Loop> creation_loops() {
  return {{"fill", fill}, {"size", size}, {"iota", iota}, {"concat", concat}};
}

}  // namespace pipefit::reference
