#pragma once

#include <atomic>
#include <map>
#include <set>

#include "ir/sizes.h"
#include "launch/files/model_folder.h"
#include "launch/session/planning.h"
#include "launch/session/processes.h"
#include "launch/session/team.h"
#include "launch/session/tensor_batch.h"

namespace pipefit {

struct SessionOptions {
  JobOptions job;
  SavingOptions saving;
  int64_t steps = 0;            // Over which the learning rate falls.
  std::set<std::string> given;  // Weights that the caller will write before the first step.
};

// What the caller has made of a model's outputs. Rank 0's replaces that of other processes, since
// their hosts may round or draw differently.
struct HostLoss {
  double loss = 0;
  std::map<size_t, std::span<std::byte>> gradients;  // Of each float output, by its place.
};

// A job that a program drives call by call. Its ranks are threads of this process, or under a
// launcher one process each. Those all make the same calls and all get the same results.
//
// Any thread may call. An error in what the caller passed leaves the session as it was. Any other
// ends it, and under a launcher the whole job.
class Session {
 public:
  // Plans and, if the job fits, takes the memory and reads the weights. Setting `cancelled` from
  // another thread makes it throw at the next chance.
  Session(OpenedModel opened, const SessionOptions& options, const std::atomic<bool>& cancelled);
  ~Session() { close(); }

  const Model& model() const { return request_.model; }
  const Model& own_model() const { return request_.own_model(); }
  const Job& job() const { return request_.job(); }
  const PrintedPlan& plan() const { return plan_; }
  const std::string& note() const { return note_; }  // For the user, or empty.
  Rank rank() const { return processes_->rank(); }
  int processes() const { return processes_->size(); }
  int64_t steps_taken() const { return steps_taken_; }

  bool is_resumed() const { return is_resumed_; }  // Then only constants are still to be written.

  // The job's warm-up and schedule scale `peak_rate`. It saves a checkpoint if one is due. If too
  // many steps in a row are not finite it throws, and can still go on.
  StepResult step(const HostTensors& tensors, double peak_rate, HostLoss given = {});
  StepResult trial(const HostTensors& tensors, HostLoss given = {});

  // For a model with outputs, before one of those two or in place of an evaluation. `make_room`
  // gives the memory for each output in turn.
  using MakeRoom = std::function<std::span<std::byte>(DType, const Extents&)>;
  void forward(Trainer::Occasion occasion, const HostTensors& tensors, const MakeRoom& make_room);

  // Takes any number of examples, in parts of the job's batch. `between` is called before each
  // part, and may throw or use the session.
  EvaluationTotals evaluate(const HostTensors& tensors, const std::function<void()>& between);

  // In place of one of those three, when the caller has found a fault in its batch.
  void refuse(const std::string& fault);

  // Only rank 0's `bytes` count, so processes that made their models differently still agree.
  void write_weight(const std::string& name, std::span<const std::byte> bytes);
  void read_weight(const std::string& name, std::span<std::byte> out);

  // Of the latest step or trial. False if the weight has none.
  bool read_gradient(const std::string& name, std::span<std::byte> out);

  // With a run folder. These return the checkpoint's path, and the model's. An error leaves the
  // session as it was.
  std::string save(double peak_rate);
  std::string finish(double peak_rate);

  double agreed(double loss);  // Rank 0's.

  // The first number other than 0 that a process passes, or else 0.
  int first_signal(int mine);

  // Gives back the memory and the threads. Processes need not call it together.
  void close();

 private:
  // The session is the caller's alone while it has this.
  struct Turn {
    std::unique_lock<std::mutex> session, processes;
  };

  Turn take_turn(std::string_view name, Call call);
  Call call_with(const HostTensors& tensors, Batch& batch) const;
  void add_loss(HostLoss& given, Batch& batch);
  std::vector<double> in_step(const std::function<std::vector<double>(Trainer&)>& work);
  JobFacts job_facts(double peak_rate) const;
  std::string save_in_turn(double peak_rate);
  std::string fault_in_size(const std::string& name, Bytes size) const;

  pid_t process_;
  std::shared_ptr<Processes> processes_;
  int64_t number_ = 0;
  int64_t total_steps_;
  SavingOptions saving_;
  Request request_;
  std::optional<SizeRules> rules_;
  PrintedPlan plan_;
  std::string note_;

  std::mutex mutex_;
  std::unique_ptr<Team> team_;  // Null once closed.
  std::atomic<int64_t> steps_taken_ = 0;
  bool has_gradients_ = false, is_resumed_ = false, save_is_due_ = false;
};

}  // namespace pipefit
