#pragma once

#include <memory>

#include "launch/job/request.h"
#include "runtime/gpu.h"
#include "runtime/transport/transport.h"

namespace pipefit {

// One rank's device, connected to the others, and the plan that all ranks have for them. Nothing is
// allocated yet. There may be no device or transport if the rank is idle or the plan does not fit.
struct Station {
  std::shared_ptr<const Report> report;  // The ranks of a process share it.
  std::unique_ptr<Device> device;
  std::unique_ptr<Transport> transport;

  const Plan& plan() const { return report->plan; }
};

// Every rank calls this together. The world must outlive the station. Throws AgreedError.
Station set_up(const Request& request, const Question& question, World& world);

// Likewise, with no plan and a device on every rank.
Station set_up_bare(const Request& request, const Connections& connections, World& world);

// Every rank calls this together, before it allocates. Throws AgreedError if a host does not have
// the memory that the plan promises its ranks, since taking it could get any process killed.
void require_host_memory(const Plan& plan, World& world);

}  // namespace pipefit
