#pragma once

// What the runtime may add to a spec's attributes. A hint never changes what a kernel computes, but
// for rounding, and a back end may ignore it.

#include "kernels/kernel.h"

namespace pipefit {

inline constexpr const char* kSizesVary = "sizes_vary";

// The same call comes at many sizes, so its kernel should be quick to make and small to keep.
inline void hint_that_sizes_vary(KernelSpec& spec) { spec.attributes.set_dim(kSizesVary, 1); }
inline bool sizes_vary(const KernelSpec& spec) { return spec.attributes.has(kSizesVary); }

}  // namespace pipefit
