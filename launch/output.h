#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "launch/evaluation.h"

namespace pipefit {

// To stdout, at once. Throws if it cannot be written.
void print_result(std::string_view text);

// To stderr. Training does not stop for a terminal that has gone.
void print_note(std::string_view text);

// "loss 0.3012, accuracy 89.12%, 10,000 examples"
std::string evaluation_text(const EvaluationResult& result);

// A number, or null if it is not finite.
std::string json_number(double value);

// One object. An accuracy that the model lacks is null, as is a loss that is not finite.
std::string evaluation_json(const EvaluationResult& result);

// A text file that is complete up to its last line, whenever the run ends.
class LogFile {
 public:
  // Of the lines that it has, it keeps those up to the step that a run resumes from. Throws
  // InputError.
  explicit LogFile(std::string path, std::optional<int64_t> resumed_step = std::nullopt);
  void write(std::string_view line);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::string path_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace pipefit
