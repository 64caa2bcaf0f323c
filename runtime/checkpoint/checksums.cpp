#include "runtime/checkpoint/checksums.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {

uint32_t crc_of(std::span<const std::byte> data, uint32_t before) {
  if (data.empty()) return before;  // zlib takes a null pointer as a request for the first value.
  return crc32_z(before, reinterpret_cast<const Bytef*>(data.data()), data.size());
}

uint32_t crc_of(std::string_view text) { return crc_of(std::as_bytes(std::span(text))); }

void FileParts::add(Bytes offset, std::span<const std::byte> data) {
  if (data.empty()) return;
  if (parts_.empty() || parts_.back().offset + parts_.back().size != offset)
    parts_.push_back({offset});
  parts_.back().size += std::ssize(data);
  parts_.back().crc = crc_of(data, parts_.back().crc);
}

void FileParts::add_share(const File& file, int index, int count) {
  const Bytes size = file.size(), share = ceil_div(size, count);
  const Bytes end = std::min(size, share * (index + 1));
  std::vector<std::byte> buffer(std::min(share, kMiB));
  for (Bytes offset = share * index; offset < end; offset += kMiB) {
    const auto piece = std::span(buffer).first(std::min(kMiB, end - offset));
    file.read(offset, piece);
    add(offset, piece);
  }
}

std::string FileParts::encoded() const {
  if (parts_.empty()) return "";
  return {reinterpret_cast<const char*>(parts_.data()), parts_.size() * sizeof(Part)};
}

void FileParts::add_encoded(std::string_view text) {
  for (; text.size() >= sizeof(Part); text.remove_prefix(sizeof(Part)))
    std::memcpy(&parts_.emplace_back(), text.data(), sizeof(Part));
}

uint32_t FileParts::crc_of_all(Bytes size) const {
  std::vector<Part> parts = parts_;
  std::ranges::sort(parts, {}, &Part::offset);
  uLong crc = 0;
  Bytes end = 0;
  auto part = parts.begin();
  for (; part != parts.end() && part->offset == end; ++part) {
    crc = crc32_combine(crc, part->crc, part->size);
    end += part->size;
  }
  if (part != parts.end() || end != size)
    fail("the ranks' parts of a file have a gap or an overlap at byte {}", end);
  return crc;
}

std::string checksums_text(const Checksums& checksums) {
  std::string text;
  for (const auto& [name, crc] : checksums) text += fmt::format("{} {:08X}\n", name, crc);
  return text;
}

Checksums parse_checksums(std::string_view text) {
  Checksums checksums;
  for (const std::string& line : split_text(text, '\n')) {
    if (line.empty()) continue;
    const std::vector<std::string> words = split_text(line, ' ');
    const std::string& digits = words.back();
    uint32_t crc = 0;
    const char* const end = digits.data() + digits.size();
    if (words.size() != 2 || digits.size() != 8 ||
        std::from_chars(digits.data(), end, crc, 16).ptr != end) {
      reject("a line is not a file's name and its checksum");
    }
    checksums[words.front()] = crc;
  }
  return checksums;
}

}  // namespace pipefit
