#include "launch/files/report_file.h"

#include "ir/text.h"
#include "launch/files/text_file.h"
#include "launch/ranks.h"

namespace pipefit {
namespace {

template <class Work>
void on_first_process(const JobOptions& options, World& processes, const Work& work) {
  if (options.report.empty()) return;
  together(processes, [&] {
    try {
      if (processes.rank() == 0) work(options.report);
    } catch (const InputError& error) {
      reject("--report {}: {}", options.report, error.what());
    }
  });
}

}  // namespace

void check_report_path(const JobOptions& options, World& processes) {
  on_first_process(options, processes, [&](const std::string& path) {
    // These endings cover every file of a model folder.
    if (lower_case(path).ends_with(".json") || lower_case(path).ends_with(".safetensors"))
      reject("the report is a web page, so give it a name such as plan.html.");
    for (const std::string& other : {options.devices, options.plan, options.save}) {
      if (path == other || is_same_file(path, other))
        reject("another flag names that file too. Choose a name such as plan.html.");
    }
    check_writable(path);
  });
}

void write_report(const JobOptions& options, const Report& report, World& processes) {
  on_first_process(options, processes,
                   [&](const std::string& path) { write_text_file(path, report_html(report)); });
}

}  // namespace pipefit
