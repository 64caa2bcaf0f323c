#pragma once

#include "kernels/hints.h"

namespace pipefit {

// The kernels that a job whose sizes vary gets from the table.
inline KernelTable for_varying_sizes(KernelTable table) {
  for (auto& [op, maker] : table) {
    maker = [make = maker](KernelSpec spec) {
      hint_that_sizes_vary(spec);
      return make(spec);
    };
  }
  return table;
}

}  // namespace pipefit
