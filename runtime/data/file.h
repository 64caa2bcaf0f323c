#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "ir/units.h"

namespace pipefit {

// An open file with no position, so threads can share it. Every failure throws an Error that names
// the path and the cause.
class File {
 public:
  enum class Mode { kRead, kWrite, kCreateOrUpdate };

  File(std::string path, Mode mode);
  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  Bytes size() const;

  void read(Bytes offset, std::span<std::byte> out) const;  // All of `out`.
  std::string read_all(Bytes most) const;
  void write(Bytes offset, std::span<const std::byte> data) const;
  void sync() const;
  void drop_cached() const;  // Of what is on the disk, this host keeps no copy in memory.

  // Replaces the contents with zeros that have their place on the disk.
  void reserve(Bytes size) const;

  // Claims the path until this is closed or the process ends. False if another File has it. On a
  // file system without locks it succeeds.
  bool try_claim() const;

 private:
  void check(int error, const char* action) const;

  std::string path_;
  int descriptor_ = -1;
};

// On the disk of that folder, if its file system tells.
std::optional<Bytes> free_bytes_in(const std::string& folder);

}  // namespace pipefit
