#include "launch/calibration/measure.h"

#include <algorithm>
#include <map>
#include <set>

#include "launch/doctor/checks.h"
#include "launch/median.h"
#include "launch/rank_run.h"
#include "launch/ranks.h"
#include "partition/cost.h"

namespace pipefit {
namespace {

constexpr int kLeastSteps = 2, kMostSteps = 12;  // Timed, after one that is not.
constexpr Seconds kEnoughTime = 2;               // For one size, as the table predicts it.
constexpr size_t kMostSizes = 5;

constexpr Bytes kLargeMessage = 8 * kMiB, kSmallMessage = 256;
constexpr int kMessages = 8;

// The job cut down to micro-batches of that many groups, and enough of them to fill the pipeline.
Question short_job(const Question& asked, const Partition& partition, int64_t groups) {
  Question question = asked;
  const int replicas = partition.replicas();
  const int64_t count = std::clamp<int64_t>(asked.job.groups() / replicas / groups, 1,
                                            int64_t{2} * partition.stage_count());
  question.job.batch = std::min(asked.job.batch, count * groups * replicas * asked.job.norm_group);
  question.overrides.stages = partition.stage_count();
  question.overrides.replicas = replicas;
  question.overrides.micro_batches = count;
  question.overrides.schedule = partition.schedule;
  return question;
}

// The median step of each kernel counts, so that a burst of other load does not.
void time_steps(RankRun& rank, const DeviceKind& kind, std::vector<KernelSample>& samples) {
  const Program& program = rank.trainer()->program();
  const int steps = std::clamp<double>(kEnoughTime / rank.report().plan.prediction.step_seconds,
                                       kLeastSteps, kMostSteps);
  std::map<std::pair<BodyId, int>, std::vector<Seconds>> times;
  rank.step(1, 0);
  for (int step = 0; step < steps; ++step) {
    rank.device().start_timing();
    rank.step(2 + step, 0);
    for (const auto& [site, start, end] : rank.device().stop_timing()) {
      if (site.lane != Lane::kCompute) continue;
      std::vector<Seconds>& own = times[{program.step[site.task].body, site.instruction}];
      own.resize(steps);
      own[step] += end - start;
    }
  }
  std::map<std::tuple<std::string_view, double, double>, KernelSample> alike;
  for (auto& [place, own] : times) {
    const Instruction& instruction = program.bodies[place.first].instructions[place.second];
    const auto* kernel = std::get_if<RunKernel>(&instruction.action);
    if (!kernel) continue;
    const Effort effort = effort_of(*kernel, program.largest);
    KernelSample& sample = alike[{effort.op, effort.flops, effort.bytes}];
    sample = {std::string(effort.op), effort.flops, effort.bytes, sample.measured + median(own),
              sample.predicted + std::ranges::count(program.step, place.first, &Task::body) *
                                     kernel_seconds(kind, effort)};
  }
  for (auto& [size, sample] : alike) samples.push_back(std::move(sample));
}

template <class Move>
Link link_of(Device& device, const Move& move) {
  const auto seconds_for = [&](Bytes size) {
    std::vector<Seconds> times(kMessages);
    for (Seconds& time : times) {
      const Seconds start = steady_seconds();
      move(size);
      device.synchronize();
      time = steady_seconds() - start;
    }
    return median(times);
  };
  const Seconds latency = seconds_for(kSmallMessage);
  const Seconds large = seconds_for(kLargeMessage);
  return {kLargeMessage / std::max(large - latency, large / 2), latency};
}

}  // namespace

std::vector<KernelSample> measure_kernels(const Request& request, World& world) {
  // One measurement serves every layout that the overrides may ask for.
  Question free = request.question;
  free.overrides = {.recompute = free.overrides.recompute, .offload = free.overrides.offload};
  const Plan first = set_up(request, free, world).plan();
  if (!first.fits()) return {};
  const Job& job = request.job();
  const bool is_whole = request.saved || !request.training.mixing.empty();
  const int64_t most = ceil_div(job.groups(), first.partition.replicas());
  std::set<int64_t> sizes = {ceil_div(most, first.partition.micro_batches)};
  for (int64_t groups = 1; !is_whole && groups <= most && sizes.size() < kMostSizes; groups *= 2)
    sizes.insert(groups);

  std::vector<KernelSample> samples;
  for (const int64_t groups : sizes) {
    const Question question = is_whole ? free : short_job(free, first.partition, groups);
    std::unique_ptr<Dataset> data;
    std::optional<RankRun> rank;
    try {
      together(world, [&] {
        request.sizes->check({}, question.job.batch);
        data = open_training_data("synthetic", {}, request.model, question.job);
      });
      rank.emplace(request, question,
                   RunData{data.get(), {data->size(), question.job.batch, job.seed, false}}, world);
    } catch (const AgreedError& error) {
      if (error.status() == kRunFailed) throw;
      continue;  // The model or the memory does not allow this size.
    }
    rank->start();
    rank->work([&] { time_steps(*rank, rank->report().plan.cluster[world.rank()].kind, samples); });
  }
  return samples;
}

void measure_links(const Request& request, World& world, RankCosts& costs) {
  const Connections ring = ring_of(world.size());
  const Station station = set_up_bare(request, ring, world);
  Device& device = *station.device;
  Device::Memory memory;
  together(world, [&] { memory = device.allocate({kLargeMessage, kLargeMessage}); });
  const Site site{Lane::kTransfer, "timing a link"};
  if (request.opens_gpus) {
    costs.host_link =
        link_of(device, [&](Bytes size) { device.copy(site, memory.arena, memory.pinned, size); });
  }
  for (const auto& [from, to] : ring.sends) {
    world.all_gather("");
    if (world.rank() == from) {
      link_of(device, [&](Bytes size) {
        station.transport->send(site, {memory.arena, static_cast<size_t>(size)}, to);
      });
    } else if (world.rank() == to) {
      costs.from_previous = link_of(device, [&](Bytes size) {
        station.transport->receive(site, {memory.arena, static_cast<size_t>(size)}, from);
      });
    }
  }
  world.all_gather("");
}

}  // namespace pipefit
