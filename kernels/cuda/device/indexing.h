#pragma once

// Gather, scatter, running sums, argmax and top-k, in every type that they allow.

#include "kernels/cuda/device/map.h"

namespace pipefit::cuda {

// The operands of a gather or a scatter, which have any strides but for the output.
struct Indexing {
  static constexpr int kValues = 0, kIndex = 1;  // Their places among a Map's operands.

  const void* values;
  const int64_t* index;
  void* output;
  Storage storage;

  int64_t count;                  // Of the items that the axes number.
  int64_t size, length;           // What an index must be below, and the indices in a line.
  int64_t along[Map::kOperands];  // The strides of the indexed axis.
  int64_t part_stride;            // Between the outputs of a scatter's parts.
  int rank;
  Map::Axis axes[Map::kMostAxes];  // Innermost first.
};

// A flat grid. The items are the output's elements; for the values, the axes lead to a line's
// start.
__global__ void gather_elements(Indexing p);

// A row grid. The items are the lines along the axis, and each part adds to an output of its own.
// A team takes a tile of one element for each thread at a time, in which the first user of a place
// adds up all of its terms in order. So an element costs at most kBlockThreads reads of shared
// memory, however long the line is and however the indices collide.
__global__ void scatter_lines(Indexing p);

// Of a dense x [outer, length, inner], along its middle axis.
struct Lines {
  const void* x;
  void* y;
  Storage storage;
  int64_t count, length;  // outer * inner lines.
  Divisor inner;
  bool reverse;  // For running sums.
};

// Row grids of one part.
__global__ void cumsum_lines(Lines p);
__global__ void argmax_lines(Lines p);

// Of a dense x [rows, length].
struct TopK {
  const void* x;
  int64_t* places;
  Storage storage;
  int64_t count;  // rows * width.
  Divisor width;  // The larger of these two:
  int64_t length, k;
  bool largest;
};

// A flat grid. Each thread counts the elements that come before its own, and gives up at k. So a
// row in random order costs about length * k * log(length / k) comparisons, and needs no workspace.
__global__ void top_k_by_counting(TopK p);

}  // namespace pipefit::cuda
