#include "launch/session/processes.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "launch/job/job_facts.h"
#include "launch/output.h"
#include "launch/ranks.h"
#include "launch/session/crew.h"
#include "runtime/transport/launcher.h"

namespace pipefit {
namespace {

constexpr const char* kExit = "exit";

std::string encoded(const Call& call) {
  std::string text = call.name + '\0' + call.fault;
  for (const std::string& fact : call.facts) text += '\0' + fact;
  return text;
}

Call decoded(const std::string& text) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, '\0'))
    parts.emplace_back(part.begin(), part.end());
  return {parts.at(0), {parts.begin() + 2, parts.end()}, parts.at(1)};
}

std::vector<Call> gather(World& world, const Call& call) {
  std::vector<Call> calls;
  for (const std::string& text : world.all_gather(encoded(call))) calls.push_back(decoded(text));
  return calls;
}

std::string doing(const Call& call) {
  return call.name == kExit ? "has left the script" : "calls " + call.name;
}

// Empty if they can go on.
std::string obstacle(const std::vector<Call>& calls) {
  const Call& first = calls.front();
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    const std::string& fault = calls[rank].fault;
    if (fault.empty()) continue;
    const bool on_all = std::ranges::count(calls, fault, &Call::fault) == std::ssize(calls);
    return on_all ? fault : fmt::format("rank {}: {}", rank, fault);
  }
  for (size_t rank = 1; rank < calls.size(); ++rank) {
    const Call& other = calls[rank];
    if (other.name != first.name) {
      return fmt::format(
          "rank {} {}, but rank 0 {}. Under mpirun, every rank must make the same calls in the "
          "same order.",
          rank, doing(other), doing(first));
    }
    if (other.facts == first.facts) continue;
    const auto [mine, theirs] = std::ranges::mismatch(first.facts, other.facts);
    return fmt::format(
        "in {}, rank {} has {}, but rank 0 has {}. Under mpirun, every rank must have the same "
        "settings and pass the same global batch: seed them alike, as with torch.manual_seed(0) at "
        "the top of the script, and use no DistributedSampler.",
        first.name, rank, theirs == other.facts.end() ? "less" : *theirs,
        mine == first.facts.end() ? "less" : *mine);
  }
  return "";
}

// MPI starts once in a process, and ends on the thread that started it.
struct Launch {
  pid_t process = getpid();
  Crew keeper{1};
  std::shared_ptr<Processes> processes;
};

}  // namespace

Processes::Processes(std::unique_ptr<World> world)
    : world_(std::move(world)), rank_(world_->rank()), size_(world_->size()) {
  require_same_version(*world_);
  world_->activity().exchange([] { return "the script, outside a step"; });
}

std::shared_ptr<Processes> Processes::alone() {
  return std::make_shared<Processes>(std::move(thread_worlds(1).front()));
}

std::shared_ptr<Processes> Processes::launched() {
  if (!launched_ranks()) return alone();
  // Never destroyed: a forked child has none of its threads.
  static Launch* const launch = [] {
    auto made = std::make_unique<Launch>();
    const auto start = [&](int) {
      made->processes = std::make_shared<Processes>(launched_world());
    };
    if (const std::exception_ptr error = made->keeper.run(start).front())
      std::rethrow_exception(error);
    // Unlike the hooks of Python and of C++, this one learns the exit status.
    on_exit(
        [](int status, void* argument) {
          Launch& ending = *static_cast<Launch*>(argument);
          if (getpid() != ending.process) return;
          ending.keeper.run([&](int) { ending.processes->leave(status); });
        },
        made.get());
    return made.release();
  }();
  const bool is_one_of_several = getpid() == launch->process && launch->processes->size() > 1;
  return is_one_of_several ? launch->processes : alone();
}

// The hook that launched() adds runs after this one.
void Processes::join_at_exit() {
  on_exit(
      [](int status, void*) {
        try {
          if (status == 0) launched();
        } catch (const std::exception& error) {
          print_note(fmt::format("warning: {}\n", message_of(error)));
        }
      },
      nullptr);
}

std::unique_lock<std::mutex> Processes::meet(const Call& call) {
  std::unique_lock lock(mutex_);
  if (!world_) fail("this process is exiting");
  const std::string found = size_ == 1 ? call.fault : obstacle(gather(*world_, call));
  if (!found.empty()) throw AgreedError(found, kBadInput);
  return lock;
}

// Until all have left, it answers each call of the others, which is an error for them.
void Processes::leave(int status) {
  if (status != 0 && size_ > 1) world_->abort(status);
  const std::scoped_lock lock(mutex_);
  while (std::ranges::count(gather(*world_, {kExit}), kExit, &Call::name) < size_) {
  }
  world_.reset();
}

}  // namespace pipefit
