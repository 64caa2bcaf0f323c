#pragma once

#include "tests/emulator/library.h"

struct cudnnContext : pipefit::emulator::LibraryHandle {  // NOLINT(readability-identifier-naming)
  uint64_t convolutions = 0;
};
