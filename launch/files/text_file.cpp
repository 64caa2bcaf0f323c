#include "launch/files/text_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "ir/error.h"
#include "runtime/data/file.h"
#include "runtime/weights/writer.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

std::string target_of(const std::string& path) {
  std::error_code absent;
  if (fs::is_other(path, absent)) reject("cannot write '{}': it is not a plain file.", path);
  const fs::path target = fs::is_symlink(path, absent) ? fs::canonical(path, absent) : fs::path();
  return target.empty() ? path : target.string();
}

}  // namespace

std::string read_text_file(const std::string& path, Bytes most) {
  const auto check = [](bool succeeded) {
    if (!succeeded) reject("it cannot be read: {}.", std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, Close> file(std::fopen(path.c_str(), "rbe"));
  check(file != nullptr);
  std::string text;
  std::array<char, 16 * kKiB> piece{};
  while (!std::feof(file.get())) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    check(!std::ferror(file.get()));
    if (std::ssize(text) > most) reject("it is over {}. Is it the right file?", format_bytes(most));
  }
  return text;
}

void write_text_file(const std::string& path, const std::string& text) {
  PendingWeights(target_of(path), {.header = text, .size = std::ssize(text)}).publish();
}

void check_writable(const std::string& path) {
  const PendingWeights never_published(target_of(path), {.size = 1});
}

bool holds_text(const std::string& path, const std::string& text) {
  try {
    return File(path, File::Mode::kRead).read_all(std::ssize(text)) == text;
  } catch (const Error&) {
    return false;
  }
}

bool is_same_file(const std::string& path, const std::string& other) {
  std::error_code absent;
  return fs::equivalent(path, other, absent);
}

}  // namespace pipefit
