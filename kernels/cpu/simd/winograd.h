#pragma once

// The transforms of Winograd's F(2x2, 3x3), as Lavin and Gray state it (arXiv 1509.09308). A tile
// is 2x2 outputs, which depend on 4x4 inputs. Each becomes 16 terms, and each term is a matrix
// product.

#include <cstdint>

#include "kernels/cpu/range.h"

namespace pipefit::cpu {

inline constexpr int kTerms = 16;
inline constexpr int64_t kTermGrain = 16;  // Rows of terms are padded to a multiple of this.

// A matrix for each term.
struct Terms {
  float* data;
  int64_t term_stride, row_stride;

  float* at(int term, int64_t row = 0) const {
    return data + term * term_stride + row * row_stride;
  }
  Terms from(int64_t row) const { return {at(0, row), term_stride, row_stride}; }
};

// Whole rows of tiles on the planes of one image. Their terms have a row for each tile, and a
// column for each channel.
struct TileRows {
  int64_t channels, height, width;
  int64_t top, left;  // The first tile's corner. What lies outside a plane is zero.
  int64_t down, across;

  // That the routines need.
  int64_t scratch_floats() const { return ((2 * down + 2) * width + kTermGrain) * kTermGrain; }
};

// Windows of 9 weights, as a matrix. One of the strides is 9.
struct Windows {
  int64_t rows, columns;
  int64_t row_stride, column_stride;
};

struct WinogradRoutines {
  void (*from_inputs)(Terms terms, const float* planes, TileRows tiles, float* scratch);
  void (*from_gradients)(Terms terms, const float* planes, TileRows tiles, float* scratch);
  void (*to_outputs)(float* planes, Terms terms, TileRows tiles, float* scratch);
  void (*from_weights)(Terms terms, const float* weights, Windows windows);
  // The stride of the rows is 9.
  void (*to_weights)(float* weights, Terms terms, Windows windows, bool accumulate);
};

// For the best instruction set of this machine.
const WinogradRoutines& winograd_routines();

}  // namespace pipefit::cpu
