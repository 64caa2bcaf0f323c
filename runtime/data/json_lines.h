#pragma once

#include <memory>

#include "runtime/data/dataset.h"

namespace pipefit {

// Whether the file begins as a record for this schema would: with a list of numbers, or with an
// object that names an input.
bool begins_with_record(const std::string& path, const Schema& schema);

// A record on each line that is not blank, in files that may be gzipped. Memory is 8 bytes a
// record. Those in the first `checked` bytes are checked now, and the others when they are read.
std::unique_ptr<Dataset> open_json_lines(const std::vector<std::string>& paths, Schema schema,
                                         Bytes checked = 256 * kMiB);

}  // namespace pipefit
