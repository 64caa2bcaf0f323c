#pragma once

// The shapes in which our own kernels are launched; device/threads.cuh and device/columns.cuh are
// the other side. How a sum is divided depends only on its sizes, never on the card or on the
// workspace granted, so that replicas on different cards round alike.

#include "kernels/cuda/context.h"
#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

// Blocks along x share the rows or columns. Blocks along y are the parts into which each is divided
// when there are too few to fill a card.
struct Grid {
  dim3 blocks, threads;

  int64_t parts() const { return blocks.y; }
};

inline constexpr int64_t kMostParts = 65535;  // CUDA's limit on blocks along y.

struct GridLimits {
  int64_t parts = kMostParts;
  int64_t team = kBlockThreads;  // The threads of a block that share a row or column.
};

inline constexpr GridLimits kOnePart = {.parts = 1};
inline constexpr GridLimits kWholeRows = {.parts = 1, .team = kMostBlockThreads};

// As many parts as the least workspace holds, if each takes this much.
GridLimits parts_in_workspace(Bytes per_part);

// A thread for each item, or as many as keep the card busy.
Grid flat_grid(const Context& context, int64_t items);
Grid row_grid(const Context& context, int64_t rows, int64_t width, GridLimits limits = {});

// Only `adjacent` columns at a time are neighbours in memory.
struct Columns {
  int64_t count, terms;
  int64_t adjacent = count;
};
Grid column_grid(const Context& context, Columns columns, GridLimits limits);

// By the value, or by 1 if that is 0: an empty axis has no index to divide.
Divisor divisor_of(int64_t value);

template <class Parameters>
void launch(const Context& context, void (*kernel)(Parameters), const Grid& grid,
            const Parameters& parameters) {
  launch(context, kernel, grid.blocks, grid.threads, parameters);
}

}  // namespace pipefit::cuda
