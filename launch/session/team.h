#pragma once

#include <map>
#include <optional>

#include "launch/checkpoint/run_folder.h"
#include "launch/session/crew.h"
#include "launch/session/processes.h"
#include "launch/station.h"
#include "launch/trainer.h"

namespace pipefit {

// The ranks of a job that are in this process, each on a thread of its own. Under a launcher, all
// processes make each call together. One caller at a time.
class Team {
 public:
  struct Member {
    World* world = nullptr;
    Station station;
    std::optional<Trainer> trainer;  // None on an idle rank.
    std::optional<RunFolder> folder;

    Trainer* trainer_or_null() { return trainer ? &*trainer : nullptr; }
  };

  // Opens the devices and plans. The request must outlive it.
  Team(const Request& request, std::shared_ptr<Processes> processes);
  ~Team();

  const Report& report() const { return *members_.front().station.report; }

  // The plan must fit. `job` is for checkpoints. `last_check` may throw, and comes before any
  // change to the run's folder.
  void start(const WeightSource& source, const SavingOptions& saving, const JobFacts& job,
             const std::function<void()>& last_check);

  const std::optional<RunFolder>& folder() const { return members_.front().folder; }

  // Runs `work` on every rank in use, and gives all processes what it returned on the first.
  std::vector<double> on_trainers(const std::function<std::vector<double>(Trainer&)>& work);

  // Runs `work` on every rank, and returns what it gives on this process's first. The team outlives
  // an AgreedError from it.
  std::string on_ranks(const std::function<std::string(Member&)>& work);

  // Rank 0's bytes go to every rank that holds the weight.
  void write_weight(const std::string& name, std::span<const std::byte> bytes, Bytes size);

  // After Trainer::forward(), every process gets the whole batch's rows of an output.
  void read_output(Trainer::Occasion occasion, size_t place, const Batch& batch,
                   std::span<std::byte> rows);

  // Every process gets rank 0's bytes.
  void agree_on(std::span<std::byte> bytes);

  // Every process gets the bytes. False if there is no such thing on any rank.
  enum class Part { kValues, kGradient };
  bool read(const std::string& name, Part part, std::span<std::byte> out);

 private:
  struct Holder {
    Rank rank = 0;
    const StoredWeight* weight = nullptr;
  };

  void run(const std::function<void(Member&)>& work);
  void release();

  const Request& request_;
  std::shared_ptr<Processes> processes_;
  std::vector<std::unique_ptr<World>> thread_worlds_;  // Empty if the ranks are processes.
  std::vector<Member> members_;
  std::map<std::string, std::vector<Holder>> holders_;  // The first answers for the weight.
  std::string failure_;
  Crew crew_;
};

}  // namespace pipefit
