#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "ir/units.h"

namespace pipefit {

// Tensors pass through the host in pieces of this size.
inline constexpr Bytes kPieceBytes = kMiB;

// Calls visit(offset, piece) for that many bytes. Each piece is in the same buffer.
void for_each_piece(Bytes size, const auto& visit) {
  std::vector<std::byte> buffer(std::min(size, kPieceBytes));
  for (Bytes offset = 0; offset < size; offset += kPieceBytes)
    visit(offset, std::span(buffer).first(std::min(kPieceBytes, size - offset)));
}

}  // namespace pipefit
