#include "runtime/data/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "ir/error.h"

namespace pipefit {
namespace {

// Repeats a system call that a signal interrupts. Gives 0, or the call's errno.
int attempt(const auto& call) {
  while (call() < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

int flags_for(File::Mode mode) {
  if (mode == File::Mode::kRead) return O_RDONLY;
  return O_NOFOLLOW | (mode == File::Mode::kWrite ? O_WRONLY : O_RDWR | O_CREAT);
}

}  // namespace

File::File(std::string path, Mode mode) : path_(std::move(path)) {
  // O_NONBLOCK means nothing to a regular file, and keeps a pipe in its place from hanging us.
  const int flags = flags_for(mode) | O_CLOEXEC | O_NONBLOCK;
  check(attempt([&] { return descriptor_ = ::open(path_.c_str(), flags, 0666); }),
        mode == Mode::kCreateOrUpdate ? "create" : "open");
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::check(int error, const char* action) const {
  if (error != 0) fail("cannot {} '{}': {}", action, path_, std::generic_category().message(error));
}

Bytes File::size() const {
  struct stat status{};
  check(attempt([&] { return ::fstat(descriptor_, &status); }), "examine");
  return status.st_size;
}

void File::read(Bytes offset, std::span<std::byte> out) const {
  for (ssize_t done = 0; !out.empty(); offset += done, out = out.subspan(done)) {
    check(attempt([&] { return done = ::pread(descriptor_, out.data(), out.size(), offset); }),
          "read");
    if (done == 0) fail("cannot read '{}': it ends before byte {}", path_, offset);
  }
}

std::string File::read_all(Bytes most) const {
  if (size() > most) fail("'{}' is too large, at over {}", path_, format_bytes(most));
  std::string text(size(), '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void File::write(Bytes offset, std::span<const std::byte> data) const {
  for (ssize_t done = 0; !data.empty(); offset += done, data = data.subspan(done)) {
    check(attempt([&] { return done = ::pwrite(descriptor_, data.data(), data.size(), offset); }),
          "write");
  }
}

void File::sync() const {
  const int error = attempt([&] { return ::fsync(descriptor_); });
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (error != EINVAL) check(error, "sync");
}

void File::drop_cached() const { ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

void File::reserve(Bytes size) const {
  const auto allocate = [&] {
    errno = ::posix_fallocate(descriptor_, 0, size);
    return errno == 0 ? 0 : -1;
  };
  check(attempt([&] { return ::ftruncate(descriptor_, 0); }), "empty");
  check(attempt(allocate), fmt::format("reserve {} for", format_bytes(size)).c_str());
}

bool File::try_claim() const {
  if (attempt([&] { return ::flock(descriptor_, LOCK_EX | LOCK_NB); }) == EWOULDBLOCK) return false;
  // Its last holder may have renamed or removed it between our opening and our locking.
  struct stat opened{}, named{};
  return ::fstat(descriptor_, &opened) == 0 && ::stat(path_.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

std::optional<Bytes> free_bytes_in(const std::string& folder) {
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(folder, error);
  if (error || disk.capacity == 0) return std::nullopt;
  return std::min<uintmax_t>(disk.available, INT64_MAX / 2);
}

}  // namespace pipefit
