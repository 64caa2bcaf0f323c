#pragma once

#include <memory>

#include "runtime/data/dataset.h"

namespace pipefit {

// A file, or the text files under a folder end to end, with each byte as a token. For sequences of
// length T, example i has bytes [i * T, i * T + T) as inputs, and the byte after each as its label,
// unless the model shifts its labels itself. Masks are ones.
// It is read from the disk as needed, so memory does not grow with the size of a file.
std::unique_ptr<Dataset> open_text(const std::string& path, Schema schema);

bool takes_text(const Schema& schema);

}  // namespace pipefit
