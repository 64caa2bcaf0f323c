#pragma once

#include <optional>

#include "ir/builder.h"

namespace pipefit {

// "embedding" (table [rows, width], int64 ids [...]): the table's rows, as [..., width]. With the
// optional {padding}, that row gets no gradient.
// "embedding_backward" (dy [..., width], ids) {rows}: for each row of the table, the sum of the
// rows of dy that have its id. Accumulates, and then touches no other row.
// An id outside the table gives zeros and gets no gradient, so that no kernel leaves its buffers.
Tensor embedding(Tensor table, Tensor ids, std::optional<int64_t> padding = {});

}  // namespace pipefit
