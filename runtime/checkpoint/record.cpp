#include "runtime/checkpoint/record.h"

#include <cmath>

#include "ir/file/json_text.h"

namespace pipefit {
namespace {

constexpr std::string_view kCheckpointFormat = "pipefit checkpoint";
constexpr int64_t kLargestStep = int64_t{1} << 48;

}  // namespace

std::string run_record_json(const RunRecord& record) {
  json::Object job;
  for (const auto& [name, value] : record.job) job.add_text(name, value);
  return json::Object()
             .add_text("format", kCheckpointFormat)
             .add("version", kCheckpointVersion)
             .add("step", record.step)
             .add("skipped_steps", record.skipped_steps)
             .add("loss_scale", json::number(record.loss_scale))
             .add("steps_at_loss_scale", record.steps_at_loss_scale)
             .add("job", job.lines(" "))
             .lines("") +
         "\n";
}

RunRecord parse_run_record(std::string_view text) {
  const json::Document document(text);
  const json::Field root = document.root();
  if (root["format"].text() != kCheckpointFormat) root["format"].refuse("it is no checkpoint");
  if (const int64_t version = root["version"].integer(1); version > kCheckpointVersion) {
    root["version"].refuse(fmt::format("it is {}, and this pipefit reads up to {}. Use a newer one",
                                       version, kCheckpointVersion));
  }
  RunRecord record{.step = root["step"].integer(0, kLargestStep),
                   .loss_scale = root["loss_scale"].real(),
                   .steps_at_loss_scale = root["steps_at_loss_scale"].integer(0, kLargestStep)};
  record.skipped_steps = root["skipped_steps"].integer(0, record.step);
  if (!std::isfinite(record.loss_scale) || record.loss_scale < 1)
    root["loss_scale"].refuse("it must be a number of at least 1");
  for (const auto& [name, value] : root["job"].members()) record.job[name] = value.text();
  return record;
}

}  // namespace pipefit
