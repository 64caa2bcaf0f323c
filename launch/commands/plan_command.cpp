#include "launch/commands/commands.h"
#include "launch/files/report_file.h"
#include "launch/output.h"
#include "launch/station.h"

namespace pipefit {

ExitStatus plan_command(const JobOptions& options, Format format, World& processes) {
  check_report_path(options, processes);
  const Request request = read_request(options, Intent::kPlanOnly, processes);
  Report report;
  if (request.opens_gpus) {
    run_ranks(processes, request.ranks, [&](World& world) {
      Station station = set_up(request, request.question, world);
      if (world.rank() == processes.rank()) report = *station.report;
    });
  } else {
    together(processes, [&] { report = make_report(request, request.question, processes.rank()); });
  }
  together(processes, [&] {
    if (processes.rank() == 0) save_plan(options, request, report.plan);
  });
  write_report(options, report, processes);
  if (processes.rank() == 0)
    print_result(format == Format::kJson ? report_json(report) : report_text(report));
  return report.plan.fits() ? kDone : kDoesNotFit;
}

}  // namespace pipefit
