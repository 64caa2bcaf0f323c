#include "runtime/data/gzip.h"

#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <vector>

#include "ir/error.h"

namespace pipefit {
namespace {

// A small file must not fill the disk. Data shrinks by a factor of about 3 to 30, and zeros by
// 1000.
constexpr Bytes kAlwaysUnpacked = 256 * kMiB;
constexpr int64_t kMostGrowth = 200;

// zlib passes through a file that is not packed.
class Stream {
 public:
  explicit Stream(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe")) {
    if (!file_) fail("cannot open '{}': {}", path, std::generic_category().message(errno));
  }

  // Fills less than `out` only at the end.
  size_t read(std::span<std::byte> out) {
    const int count = gzread(file_.get(), out.data(), out.size());
    int code = Z_OK;
    const std::string_view message = gzerror(file_.get(), &code);
    if (code == Z_ERRNO) fail("cannot read {}", message);
    if (code != Z_OK) {
      reject("the gzip file '{}' is {}. Get it again.", path_,
             code == Z_BUF_ERROR ? "truncated" : "damaged");
    }
    return count;
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::string path_;
  std::unique_ptr<gzFile_s, Close> file_;
};

File temporary_file() {
  // /tmp is often in memory.
  const char* chosen = std::getenv("TMPDIR");
  const char* usual = ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
  std::string path = fmt::format("{}/pipefit-XXXXXX", chosen && *chosen ? chosen : usual);
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0) fail("cannot create '{}': {}", path, std::generic_category().message(errno));
  ::close(descriptor);
  File file(path, File::Mode::kCreateOrUpdate);
  ::unlink(path.c_str());
  return file;
}

}  // namespace

std::string zlib_version_text() { return zlibVersion(); }

bool is_gzip(const File& file) {
  std::array<std::byte, 2> magic{};
  if (file.size() >= std::ssize(magic)) file.read(0, magic);
  return magic == std::array{std::byte{0x1f}, std::byte{0x8b}};
}

std::string leading_bytes(const std::string& path, Bytes count) {
  std::string bytes(count, '\0');
  bytes.resize(Stream(path).read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

File unpack_gzip(const std::string& path) {
  Stream stream(path);
  try {
    File file = temporary_file();
    std::vector<std::byte> piece(kMiB);
    const Bytes packed = File(path, File::Mode::kRead).size();
    Bytes offset = 0;
    for (size_t count = stream.read(piece); count > 0; count = stream.read(piece)) {
      file.write(offset, std::span(piece).first(count));
      offset += static_cast<Bytes>(count);
      if (offset > kAlwaysUnpacked && offset / kMostGrowth > packed) {
        reject(
            "the gzip file '{}' unpacks to over {} times its size. If that is right, unpack it "
            "first.",
            path, kMostGrowth);
      }
    }
    return file;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail("cannot unpack '{}': {}. Set TMPDIR to a folder with room, or unpack it first.", path,
         error.what());
  }
}

}  // namespace pipefit
