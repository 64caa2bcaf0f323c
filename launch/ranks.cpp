#include "launch/ranks.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <thread>

#include "launch/host.h"

namespace pipefit {
namespace {

// Bad input is no rank's fault.
void work_naming_rank(World& world, const std::function<void(World&)>& work) {
  try {
    work(world);
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error) || world.size() == 1) throw;
    fail("rank {}: {}", world.rank(), error.what());
  }
}

}  // namespace

ExitStatus status_of(const std::exception& error) {
  if (const auto* agreed = dynamic_cast<const AgreedError*>(&error)) return agreed->status();
  return dynamic_cast<const InputError*>(&error) ? kBadInput : kRunFailed;
}

std::string message_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) ? "this host is out of memory." : error.what();
}

void together(World& world, const std::function<void()>& work) {
  std::string outcome;  // Empty, or the status as one character and then the message.
  try {
    work();
  } catch (const std::exception& error) {
    outcome = static_cast<char>(status_of(error)) + message_of(error);
  }
  const std::vector<std::string> outcomes = world.all_gather(outcome);
  const auto first = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (first == outcomes.end()) return;
  const std::string where =
      first == outcomes.begin() ? "" : fmt::format("rank {}: ", first - outcomes.begin());
  throw AgreedError(where + first->substr(1), static_cast<ExitStatus>(first->front()));
}

void require_same(World& world, std::string_view what, const std::string& account) {
  const std::vector<std::string> hashes =
      world.all_gather(std::to_string(std::hash<std::string>()(account)));
  const auto before = std::ranges::adjacent_find(hashes, std::not_equal_to());
  if (before == hashes.end()) return;
  throw AgreedError(fmt::format("rank {} differs from rank 0 in {}. {}",
                                before + 1 - hashes.begin(), what, kStartAlike),
                    kBadInput);
}

void end_job(World& processes, const std::exception& error) {
  const bool spans_hosts = processes.ranks_on_this_host() < processes.size();
  processes.abort_with(fmt::format("rank {}{}: {}", processes.rank(),
                                   spans_hosts ? " on host " + host_name() : "", message_of(error)),
                       status_of(error));
}

void run_ranks(World& processes, int count, const std::function<void(World&)>& work) {
  if (processes.size() == count) {
    work(processes);
    return;
  }
  const std::vector<std::unique_ptr<World>> worlds = thread_worlds(count);
  std::mutex mutex;
  std::exception_ptr cause, agreed, aborted;
  const auto run = [&](World& world) {
    const auto note = [&](std::exception_ptr& first) {
      const std::scoped_lock lock(mutex);
      if (!first) first = std::current_exception();
      world.abort(kRunFailed);
    };
    try {
      work_naming_rank(world, work);
    } catch (const AgreedError&) {
      // No rank is left waiting. As among processes, rank 0's is the one that is reported.
      if (world.rank() == 0) agreed = std::current_exception();
    } catch (const Aborted&) {
      note(aborted);
    } catch (...) {
      note(cause);
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      for (const auto& world : worlds) threads.emplace_back(run, std::ref(*world));
    } catch (...) {
      worlds.front()->abort(kRunFailed);
      throw;
    }
  }
  for (const std::exception_ptr& error : {cause, agreed, aborted}) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace pipefit
