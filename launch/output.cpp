#include "launch/output.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

bool write_now(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

// A killed run may have logged steps that it did not save, and half a line.
Bytes length_up_to(const std::string& log, int64_t last_step) {
  constexpr std::string_view kStart = R"({"step": )";
  std::ifstream file(log, std::ios::binary);
  Bytes length = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); length += std::ssize(line) + 1) {
    if (!line.starts_with(kStart)) continue;
    const auto step = parse_number<int64_t>(split_text(line.substr(kStart.size()), ',').front());
    if (step > last_step) break;
  }
  return length;
}

}  // namespace

void print_result(std::string_view text) {
  if (!write_now(stdout, text)) fail("cannot write to stdout: {}.", std::strerror(errno));
}

void print_note(std::string_view text) { write_now(stderr, text); }

std::string evaluation_text(const EvaluationResult& result) {
  return fmt::format(
      "loss {:.4f}, {}{}", result.loss,
      result.accuracy ? fmt::format("accuracy {:.2f}%, ", 100 * *result.accuracy) : "",
      counted(result.examples, "example"));
}

std::string json_number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string evaluation_json(const EvaluationResult& result) {
  return fmt::format(R"({{"loss": {}, "accuracy": {}, "examples": {}}})", json_number(result.loss),
                     json_number(result.accuracy.value_or(NAN)), result.examples);
}

LogFile::LogFile(std::string path, std::optional<int64_t> resumed_step) : path_(std::move(path)) {
  std::error_code seen_by_fopen;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), seen_by_fopen);
  if (resumed_step && std::filesystem::is_regular_file(path_, seen_by_fopen))
    std::filesystem::resize_file(path_, length_up_to(path_, *resumed_step), seen_by_fopen);
  file_.reset(std::fopen(path_.c_str(), resumed_step ? "ae" : "we"));
  if (!file_) reject("cannot write the log '{}': {}.", path_, std::strerror(errno));
}

void LogFile::write(std::string_view line) {
  if (!write_now(file_.get(), line))
    fail("cannot write the log '{}': {}.", path_, std::strerror(errno));
}

}  // namespace pipefit
