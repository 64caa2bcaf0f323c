#pragma once

// Starting the ranks of a job, and ending them with one cause.

#include <functional>
#include <string>

#include "runtime/transport/world.h"

namespace pipefit {

enum ExitStatus { kDone = 0, kRunFailed = 1, kBadInput = 2, kDoesNotFit = 3 };

// All ranks throw this at the same point, so none is left waiting, and only rank 0 reports it.
class AgreedError : public Error {
 public:
  AgreedError(const std::string& message, ExitStatus status) : Error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

ExitStatus status_of(const std::exception& error);
std::string message_of(const std::exception& error);

// Every rank calls this with work that does not wait for other ranks. It returns once all are done.
// If any failed, all throw AgreedError with the cause of the first.
void together(World& world, const std::function<void()>& work);

inline constexpr std::string_view kStartAlike =
    "Start all ranks with the same build of pipefit, the same flags and the same data.";

// Every rank calls this with its own account of something that must be the same on all.
// Throws AgreedError, which calls it `what`, if one differs.
void require_same(World& world, std::string_view what, const std::string& account);

// For an error that only this one of several processes knows of, while the others wait for it.
void end_job(World& processes, const std::exception& error);

// Runs `work` for each of `count` ranks: for this process's rank if a launcher started one process
// for each, or else on threads. Throws the first cause of failure.
void run_ranks(World& processes, int count, const std::function<void(World&)>& work);

}  // namespace pipefit
