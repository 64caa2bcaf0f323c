#include "launch/session/planning.h"

#include "ir/text.h"
#include "launch/files/report_file.h"
#include "launch/ranks.h"
#include "launch/session/team.h"

namespace pipefit {

PrintedPlan printed(const Report& report, const JobOptions& options, World& processes) {
  write_report(options, report, processes);
  const bool prints = processes.rank() == 0;
  return {report.plan.fits(), processes.all_gather(prints ? report_text(report) : "").front(),
          processes.all_gather(prints ? report_json(report) : "").front()};
}

PrintedPlan plan_job(OpenedModel opened, const JobOptions& options) {
  const std::shared_ptr<Processes> processes =
      options.devices.empty() || lower_case(options.devices) == "auto" ? Processes::launched()
                                                                       : Processes::alone();
  const auto lock = processes->meet({"plan()"});
  World& world = processes->world();
  check_report_path(options, world);
  const Request request = read_request(std::move(opened), options, Intent::kPlanOnly, world);
  Report report;
  if (request.opens_gpus) {
    report = Team(request, processes).report();
  } else {
    together(world, [&] { report = make_report(request, request.question, world.rank()); });
  }
  together(world, [&] {
    if (world.rank() == 0) save_plan(options, request, report.plan);
  });
  return printed(report, options, world);
}

}  // namespace pipefit
