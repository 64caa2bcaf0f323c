#pragma once

#include "ir/program.h"

namespace pipefit::verifier {

// Whether the bytes that an operand covers may depend on the sizes. The other checks then take it
// to cover its whole buffer.
bool varies(const Program& program, const Operand& operand);

// Makes that sound: at each of the program's sizes, such a buffer is filled densely from its start,
// within its size, and is read only as far as it was filled. Sizes that no bound settles are
// searched for a fault, for as long as SizeSpace::peak goes on.
void check_all_sizes(const Program& program);

}  // namespace pipefit::verifier
