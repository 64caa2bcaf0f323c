#pragma once

// CRC-32, as zlib and zip compute it. A file's follows from those of its parts, so ranks can write
// or check any parts of one file, and the result shows no trace of who did which.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/file.h"

namespace pipefit {

uint32_t crc_of(std::span<const std::byte> data, uint32_t before = 0);
uint32_t crc_of(std::string_view text);

// Parts of one file.
class FileParts {
 public:
  void add(Bytes offset, std::span<const std::byte> data);

  // Reads number `index` of `count` equal parts of the file.
  void add_share(const File& file, int index, int count);

  // For a message to another rank.
  std::string encoded() const;
  void add_encoded(std::string_view text);

  // Throws unless the parts cover each of that many bytes once.
  uint32_t crc_of_all(Bytes size) const;

 private:
  struct Part {
    Bytes offset = 0, size = 0;
    uint64_t crc = 0;
  };

  std::vector<Part> parts_;
};

// By the name of the file. As text it is an SFV file, which cksfv and rhash can check.
using Checksums = std::map<std::string, uint32_t>;
std::string checksums_text(const Checksums& checksums);
Checksums parse_checksums(std::string_view text);  // Throws InputError.

}  // namespace pipefit
