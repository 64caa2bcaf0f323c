#pragma once

// Small files that users name, read or written whole. All here throw InputError for a bad path.

#include <string>

#include "ir/units.h"

namespace pipefit {

// It may be a pipe.
std::string read_text_file(const std::string& path, Bytes most);

// Replaces the file in one step, so that it is never half written. It follows a link.
void write_text_file(const std::string& path, const std::string& text);

// Throws what writing would, and leaves the file as it is.
void check_writable(const std::string& path);

// Whether the file can be read, and has just that in it.
bool holds_text(const std::string& path, const std::string& text);

// Whether both are there, and are one file.
bool is_same_file(const std::string& path, const std::string& other);

}  // namespace pipefit
