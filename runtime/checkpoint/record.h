#pragma once

// A checkpoint's run.json, as docs/formats.md describes it.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace pipefit {

inline constexpr int kCheckpointVersion = 1;

struct RunRecord {
  int64_t step = 0;  // Also the position in the data, whose order is a function of it.
  int64_t skipped_steps = 0;
  double loss_scale = 1;
  int64_t steps_at_loss_scale = 0;
  std::map<std::string, std::string> job;  // Such as "--lr": "0.001".

  bool operator==(const RunRecord&) const = default;
};

std::string run_record_json(const RunRecord& record);
RunRecord parse_run_record(std::string_view text);  // Throws InputError.

}  // namespace pipefit
