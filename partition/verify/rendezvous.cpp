#include "partition/verify/rendezvous.h"

#include <algorithm>
#include <array>
#include <functional>

#include "ir/error.h"
#include "partition/verify/site.h"

namespace pipefit::verifier {
namespace {

// For each lane of a stage, how many of its transfers have ended. Only transfers can block for
// ever, so this says all that matters of when a Record is reached.
using Progress = std::array<int, kLaneCount>;

bool includes(const Progress& whole, const Progress& part) {
  return std::ranges::equal(whole, part, std::greater_equal<>());
}

// An instruction that can hold up its lane: a transfer, or a Wait that depends on one which the
// lane has not waited for yet.
struct Stop {
  Site site;
  Progress awaited{};  // For a Wait.
};

struct Queue {
  std::vector<Stop> stops;
  size_t passed = 0;
  int transfers = 0;  // Of those passed.

  bool finished() const { return passed == stops.size(); }
  const Site& site() const { return stops[passed].site; }

  template <class Action>
  const Action* waiting_in() const {
    return finished() ? nullptr : std::get_if<Action>(&site().instruction().action);
  }

  void pass_transfer() {
    ++passed;
    ++transfers;
  }
};

using Lanes = std::array<Queue, kLaneCount>;

Lanes queue_up(const Program& program, Pass pass, int tasks) {
  Lanes lanes;
  std::array<Progress, kLaneCount> known{};
  std::vector<Progress> records(program.event_count);
  unroll(program, pass, 0, tasks, [&](const Site& site) {
    const auto& action = site.instruction().action;
    const int lane = static_cast<int>(site.instruction().lane);
    if (const auto* record = std::get_if<Record>(&action)) {
      records[record->event.index(site.micro_batch())] = known[lane];
    } else if (const auto* wait = std::get_if<Wait>(&action)) {
      const Progress& awaited = records[wait->event.index(site.micro_batch())];
      if (includes(known[lane], awaited)) return;
      lanes[lane].stops.push_back({site, awaited});
      std::ranges::transform(known[lane], awaited, known[lane].begin(), std::ranges::max);
    } else if (!std::holds_alternative<RunKernel>(action) &&
               !std::holds_alternative<Copy>(action)) {
      lanes[lane].stops.push_back({site});
      ++known[lane][lane];
    }
  });
  return lanes;
}

// The lane that waits in an Action for which `matches` holds, or null.
template <class Action>
Queue* find_lane(Lanes& lanes, const auto& matches) {
  for (Queue& queue : lanes) {
    const Action* action = queue.waiting_in<Action>();
    if (action != nullptr && matches(*action)) return &queue;
  }
  return nullptr;
}

// One side of a meeting.
struct Party {
  const Site& site;
  const Operand& data;

  const Buffer& buffer() const { return site.program->buffers[data.buffer]; }
};

void check_same(bool same, std::string_view what, const Party& a, const Party& b) {
  if (!same) {
    fail("wrong payload: {} meets {}, but they differ in {}", a.site.text(), b.site.text(), what);
  }
}

void check_same_tensor(const Party& a, const Party& b) {
  check_same(a.data.type == b.data.type, "type", a, b);
  check_same(a.site.micro_batch() == b.site.micro_batch(), "micro-batch", a, b);
  check_same(a.site.body().per_micro_batch == b.site.body().per_micro_batch,
             "whether they run for an empty micro-batch", a, b);
}

bool pass_send(std::vector<Lanes>& stages, Queue& sender, const Send& send) {
  const StageId from = sender.site().program->stage;
  Queue* receiver =
      find_lane<Receive>(stages[send.to], [&](const Receive& r) { return r.from == from; });
  if (receiver == nullptr) return false;

  const Party a{sender.site(), send.data};
  const Party b{receiver->site(), receiver->waiting_in<Receive>()->data};
  check_same(a.buffer().value == b.buffer().value, "value", a, b);
  check_same_tensor(a, b);
  sender.pass_transfer();
  receiver->pass_transfer();
  return true;
}

bool pass_all_reduce(std::vector<Lanes>& stages, const Queue& caller, const AllReduce& call) {
  std::vector<Queue*> members;
  for (const StageId stage : call.stages) {
    members.push_back(find_lane<AllReduce>(
        stages[stage], [&](const AllReduce& other) { return other.stages == call.stages; }));
    if (members.back() == nullptr) return false;
  }
  const Party a{caller.site(), call.data};
  for (Queue* member : members) {
    const AllReduce& other = *member->waiting_in<AllReduce>();
    const Party b{member->site(), other.data};
    check_same(call.all_replicas == other.all_replicas, "their replicas", a, b);
    check_same(a.buffer().name == b.buffer().name, "buffer", a, b);
    check_same_tensor(a, b);
    member->pass_transfer();
  }
  return true;
}

// Moves a lane past its next stop, if it can go on. A receive is moved by its send.
bool pass_stop(std::vector<Lanes>& stages, Queue& queue) {
  if (const auto* send = queue.waiting_in<Send>()) return pass_send(stages, queue, *send);
  if (const auto* call = queue.waiting_in<AllReduce>())
    return pass_all_reduce(stages, queue, *call);
  if (queue.waiting_in<Wait>() == nullptr) return false;

  Progress progress{};
  std::ranges::transform(stages[queue.site().program->stage], progress.begin(), &Queue::transfers);
  if (!includes(progress, queue.stops[queue.passed].awaited)) return false;
  ++queue.passed;
  return true;
}

enum class Until { kEnd, kPause };

void check_pass(std::span<const Program> stages, Pass pass, Until until = Until::kEnd) {
  std::vector<Lanes> queues;
  for (const Program& program : stages) {
    const int tasks =
        until == Until::kPause ? program.pause : static_cast<int>(program.step.size());
    queues.push_back(queue_up(program, pass, tasks));
  }

  for (bool moved = true; moved;) {
    moved = false;
    for (Lanes& lanes : queues) {
      for (Queue& queue : lanes) {
        while (pass_stop(queues, queue)) moved = true;
      }
    }
  }

  std::string stuck;
  for (const Lanes& lanes : queues) {
    for (const Queue& queue : lanes) {
      if (!queue.finished()) stuck += "\n  " + queue.site().text();
    }
  }
  if (!stuck.empty()) fail("deadlock: these wait for ever:{}", stuck);
}

}  // namespace

void check_rendezvous(std::span<const Program> stages) {
  check_pass(stages, Pass::kStep);
  if (std::ranges::any_of(stages, [](const Program& program) { return program.pause != kNone; }))
    check_pass(stages, Pass::kStep, Until::kPause);
  if (std::ranges::any_of(stages, has_own_trial)) check_pass(stages, Pass::kTrial);
}

}  // namespace pipefit::verifier
