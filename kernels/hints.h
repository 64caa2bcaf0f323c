#pragma once

// What the runtime may add to a spec's attributes. A hint never changes what a kernel computes, but
// for rounding, and a back end may ignore it.

#include "ir/op.h"
#include "kernels/kernel.h"

namespace pipefit {

inline constexpr const char* kSizesVary = "sizes_vary";

// The same call comes at many sizes, so its kernel should be quick to make and small to keep.
// That of the largest sizes is made at start-up and kept, so it may take longer for a large gain.
inline void hint_that_sizes_vary(KernelSpec& spec, bool are_largest = false) {
  spec.attributes.set_dim(kSizesVary, are_largest ? 0 : 1);
}
inline bool sizes_vary(const KernelSpec& spec) { return spec.attributes.has(kSizesVary); }
inline bool is_made_once(const KernelSpec& spec) {
  return !sizes_vary(spec) || !spec.attributes.flag(kSizesVary);
}

// What a product may round its factors to.
inline DType factor_type(const KernelSpec& spec) {
  return spec.attributes.has(kFactorType) ? spec.attributes.dtype(kFactorType)
                                          : spec.inputs[0].dtype;
}

}  // namespace pipefit
