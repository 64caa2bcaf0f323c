#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/units.h"

namespace pipefit::cpu {

struct MatrixStrides {
  int64_t row, column;  // One of them is 1.

  int64_t offset(int64_t i, int64_t j) const { return i * row + j * column; }
};

// c [m, n] is set to, or gains, a [m, k] x b [k, n], and perhaps a bias [n]. No size is 0, and the
// rows of c have adjacent elements.
struct GemmShape {
  int64_t m, n, k;
  MatrixStrides a, b, c;
  bool bias, accumulate;
  // Unless it is 0, b lies in panels of kPanelColumns that are this far apart. It then is whole
  // panels, or lies within one.
  int64_t panel_stride = 0;

  int64_t offset_in_b(int64_t row, int64_t column) const {
    return panel_stride == 0 ? b.offset(row, column)
                             : column / b.row * panel_stride + b.offset(row, column % b.row);
  }
};

struct GemmOperands {
  const float *a, *b, *bias;
  float* c;
  std::span<std::byte> scratch;  // Aligned to 256 bytes.
};

// A product whose code is the same at all sizes. It is faster with more than the least scratch, and
// its bits depend on how much it has.
using GemmRoutine = void (*)(const GemmShape& shape, const GemmOperands& operands);
inline constexpr Bytes kLeastGemmScratch = 32 * kKiB;

// For the best instruction set of this machine.
GemmRoutine gemm_routine();

}  // namespace pipefit::cpu
