#pragma once

#include <string>

#include "runtime/data/file.h"

namespace pipefit {

std::string zlib_version_text();

bool is_gzip(const File& file);

// At most `count` bytes from the start of a file, or of what it unpacks to if it is a gzip file.
std::string leading_bytes(const std::string& path, Bytes count);

// What all members of a gzip file unpack to, in a temporary file that has no name and so cannot be
// left behind. Memory does not grow with its size.
File unpack_gzip(const std::string& path);

}  // namespace pipefit
