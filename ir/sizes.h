#pragma once

#include <memory>

#include "ir/job.h"
#include "ir/model.h"

namespace pipefit {

// Whether advice names the command's flags or Python's keywords.
enum class Wording { kCommand, kPython };

// The batches that a job can take. It keeps no reference to the model or the job.
class SizeRules {
 public:
  // Throws InputError if the job's full batch breaks a rule at its largest or listed sizes.
  SizeRules(const Model& model, const Job& job, Wording wording = Wording::kCommand);

  // Throws InputError unless a global batch of these sizes can run. A dimension that `dims` lacks
  // is at its largest. The verdict depends on nothing else, so all ranks reach the same one.
  // `batch` is what the message calls the batch, such as "batch 1207".
  void check(const Bindings& dims, int64_t examples, std::string_view batch = "the batch") const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace pipefit
