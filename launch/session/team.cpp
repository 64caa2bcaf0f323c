#include "launch/session/team.h"

#include <algorithm>
#include <cstring>

#include "launch/ranks.h"

namespace pipefit {
namespace {

// A weight passes between processes in pieces of this size.
constexpr Bytes kMessageBytes = 4 * kMiB;

int ranks_here(const Request& request, const Processes& processes) {
  return processes.size() > 1 ? 1 : request.ranks;
}

// What `root` passes, on every rank.
std::string broadcast(World& world, Rank root, std::span<const std::byte> bytes) {
  std::string message;
  if (world.rank() == root)
    message.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return std::move(world.all_gather(message)[root]);
}

void spread(World& world, Rank root, std::span<std::byte> bytes) {
  for (Bytes offset = 0; offset < std::ssize(bytes); offset += kMessageBytes) {
    const auto piece = bytes.subspan(offset, std::min(kMessageBytes, std::ssize(bytes) - offset));
    std::memcpy(piece.data(), broadcast(world, root, piece).data(), piece.size());
  }
}

}  // namespace

Team::Team(const Request& request, std::shared_ptr<Processes> processes)
    : request_(request),
      processes_(std::move(processes)),
      members_(ranks_here(request, *processes_)),
      crew_(ranks_here(request, *processes_)) {
  if (processes_->size() == 1) thread_worlds_ = thread_worlds(request.ranks);
  for (size_t i = 0; i < members_.size(); ++i)
    members_[i].world = thread_worlds_.empty() ? &processes_->world() : thread_worlds_[i].get();
  try {
    run([&](Member& member) { member.station = set_up(request, request.question, *member.world); });
  } catch (...) {
    release();
    throw;
  }
}

Team::~Team() { release(); }

void Team::release() {
  crew_.run([&](int index) {
    Member& member = members_[index];
    member.folder.reset();
    member.trainer.reset();
    member.station.transport.reset();
    member.station.device.reset();
  });
}

void Team::run(const std::function<void(Member&)>& work) {
  if (!failure_.empty())
    fail("this Trainer has failed, so make a new one. The cause: {}", failure_);
  const std::vector<std::exception_ptr> errors = crew_.run([&](int index) {
    try {
      work(members_[index]);
    } catch (const AgreedError&) {
      throw;
    } catch (const std::exception& error) {
      if (thread_worlds_.empty()) end_job(processes_->world(), error);
      members_[index].world->abort(kRunFailed);
      throw;
    }
  });
  // The ranks that were only waiting do not know the cause.
  for (const std::exception_ptr& error : errors) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const Aborted& aborted) {
      failure_ = aborted.what();
    } catch (const std::exception& cause) {
      failure_ = message_of(cause);
      throw AgreedError(failure_, status_of(cause));
    }
  }
  if (!failure_.empty()) throw Aborted();
}

void Team::start(const WeightSource& source, const SavingOptions& saving, const JobFacts& job,
                 const std::function<void()>& last_check) {
  run([&](Member& member) {
    World& world = *member.world;
    const Station& station = member.station;
    require_host_memory(station.plan(), world);
    std::optional<RunFolder>& folder = member.folder;
    if (!saving.out.empty())
      folder.emplace(world, request_, saving, job, source).reserve(saving.keep + 1);
    together(world, [&] {
      if (!stage_of_rank(station.plan(), world.rank())) return;
      member.trainer.emplace(station.plan(), station.report->job, world.rank(), *station.device,
                             *station.transport);
    });
    if (member.trainer) member.trainer->start(folder ? &folder->weights() : &source);
    together(world, last_check);
    if (folder) folder->begin(member.trainer_or_null());
    world.all_gather("");
  });
  const Plan& plan = report().plan;
  for (const bool owned : {true, false}) {
    for (StageId stage = 0; stage < plan.partition.stage_count(); ++stage) {
      for (const StoredWeight& weight : plan.programs[stage].weights) {
        if (weight.owned != owned) continue;
        for (const Rank rank : plan.partition.stages[stage].ranks)
          holders_[weight.name].push_back({rank, &weight});
      }
    }
  }
}

std::vector<double> Team::on_trainers(const std::function<std::vector<double>(Trainer&)>& work) {
  const Plan& plan = report().plan;
  const Rank first = plan.partition.stages.front().ranks.front();
  std::vector<double> result;
  run([&](Member& member) {
    World& world = *member.world;
    std::vector<double> numbers = member.trainer ? work(*member.trainer) : std::vector<double>();
    if (thread_worlds_.empty() && plan.devices_in_use() < world.size()) {
      const std::string bytes = broadcast(world, first, std::as_bytes(std::span(numbers)));
      numbers.resize(bytes.size() / sizeof(double));
      std::memcpy(numbers.data(), bytes.data(), bytes.size());
    }
    if (thread_worlds_.empty() || world.rank() == first) result = std::move(numbers);
  });
  return result;
}

std::string Team::on_ranks(const std::function<std::string(Member&)>& work) {
  std::string result;
  std::exception_ptr failure;
  run([&](Member& member) {
    const bool is_first = &member == members_.data();
    try {
      std::string mine = work(member);
      if (is_first) result = std::move(mine);
    } catch (const AgreedError&) {
      if (is_first) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  return result;
}

void Team::write_weight(const std::string& name, std::span<const std::byte> bytes, Bytes size) {
  const std::vector<Holder>& holders = holders_[name];
  run([&](Member& member) {
    World& world = *member.world;
    const auto mine = std::ranges::find(holders, world.rank(), &Holder::rank);
    const bool has_bytes = !thread_worlds_.empty() || world.rank() == 0;
    std::vector<std::byte> received;
    for (Bytes offset = 0; offset < size; offset += kMessageBytes) {
      const Bytes length = std::min(kMessageBytes, size - offset);
      std::span<const std::byte> piece;
      if (has_bytes) {
        piece = bytes.subspan(offset, length);
        for (const Holder& holder : holders) {
          if (thread_worlds_.empty() && holder.rank != 0) world.send({holder.rank, piece});
        }
      } else if (mine != holders.end()) {
        received.resize(length);
        world.receive({0, received});
        piece = received;
      }
      if (mine != holders.end())
        member.trainer->executor().write(mine->weight->data, offset, piece);
    }
  });
}

void Team::read_output(Trainer::Occasion occasion, size_t place, const Batch& batch,
                       std::span<std::byte> rows) {
  const Plan& plan = report().plan;
  const auto& programs =
      occasion == Trainer::Occasion::kEvaluation ? plan.evaluations : plan.programs;
  const Program& maker = *std::ranges::find_if(
      programs, [&](const Program& program) { return program.outputs.contains(place); });
  const std::vector<Rank>& ranks = plan.partition.stages[maker.stage].ranks;
  const Bytes row = std::ssize(rows) / batch.size;
  run([&](Member& member) {
    World& world = *member.world;
    if (std::ranges::count(ranks, world.rank()) > 0)
      member.trainer->read_output(place, batch, rows);
    for (int replica = 0; thread_worlds_.empty() && replica < maker.replicas; ++replica) {
      const Share share =
          Share{0, batch.size}.part(replica, maker.replicas, report().job.norm_group);
      spread(world, ranks[replica], rows.subspan(share.first * row, share.size * row));
    }
  });
}

void Team::agree_on(std::span<std::byte> bytes) {
  if (thread_worlds_.empty()) run([&](Member& member) { spread(*member.world, 0, bytes); });
}

bool Team::read(const std::string& name, Part part, std::span<std::byte> out) {
  const std::vector<Holder>& holders = holders_[name];
  const auto holder = std::ranges::find_if(holders, [&](const Holder& candidate) {
    return part == Part::kValues || candidate.weight->gradient.buffer != kNone;
  });
  if (holder == holders.end()) return false;
  const auto reader = part == Part::kValues ? &Trainer::read_weight : &Trainer::read_gradient;
  run([&](Member& member) {
    World& world = *member.world;
    if (world.rank() == holder->rank) (*member.trainer.*reader)(*holder->weight, 0, out);
    if (thread_worlds_.empty()) spread(world, holder->rank, out);
  });
  return true;
}

}  // namespace pipefit
