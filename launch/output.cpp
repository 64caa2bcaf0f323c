#include "launch/output.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

bool write_now(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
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

std::string evaluation_json(const EvaluationResult& result) {
  const auto number = [](double value) -> std::string {
    return std::isfinite(value) ? fmt::format("{}", value) : "null";
  };
  return fmt::format(R"({{"loss": {}, "accuracy": {}, "examples": {}}})", number(result.loss),
                     number(result.accuracy.value_or(NAN)), result.examples);
}

LogFile::LogFile(std::string path) : path_(std::move(path)) {
  std::error_code seen_by_fopen;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), seen_by_fopen);
  file_.reset(std::fopen(path_.c_str(), "we"));
  if (!file_) reject("cannot write the log '{}': {}.", path_, std::strerror(errno));
}

void LogFile::write(std::string_view line) {
  if (!write_now(file_.get(), line))
    fail("cannot write the log '{}': {}.", path_, std::strerror(errno));
}

}  // namespace pipefit
