#pragma once

// The changes that can be advised.

#include "partition/report/advice/trials.h"

namespace pipefit {

// Advice, and the question that the command asks once its flags are appended.
struct Change {
  Question question;
  Advice advice;
};
using MaybeChange = std::optional<Change>;

// `second` is a change to the question of `first`.
Change combined(const Change& first, Change second);

// These are not planned, and give nothing if there is nothing to change.
MaybeChange allow_recomputing(const Question& asked);
MaybeChange allow_offloading(const Question& asked);
MaybeChange use_optimizer(const Trials& trials, const Question& asked, Optimizer::Kind kind);
MaybeChange use_half_precision(const Question& asked);
MaybeChange use_norm_group(const Trials& trials, const Question& asked, int64_t size);
MaybeChange use_larger_batch(const Trials& trials, const Question& asked);
MaybeChange use_faster_link(const Question& asked);

// The stages, replicas and micro-batches that the search would choose, in place of those given.
// A flag cannot be taken back, so each gets the search's own value. It fits.
MaybeChange free_layout(const Trials& trials, const Question& asked);

// `closest` is the plan for `asked`, and does not fit. These give the least change found to fit.
MaybeChange more_devices(const Trials& trials, const Question& asked, const Plan& closest);
MaybeChange more_memory(const Trials& trials, const Question& asked, const Plan& closest);
MaybeChange more_host_memory(const Trials& trials, const Question& asked, const Plan& closest);
MaybeChange smaller_norm_group(const Trials& trials, const Question& asked, const Plan& closest);
MaybeChange smaller_batch(const Trials& trials, const Question& asked, const Plan& closest);
MaybeChange shorter(const Trials& trials, const Question& asked, const Plan& closest,
                    const Dimension& dimension);

}  // namespace pipefit
