#pragma once

// All that decides a run's numbers, as texts that ranks and checkpoints can compare.

#include <map>
#include <string>
#include <vector>

#include "launch/job/request.h"
#include "runtime/data/dataset.h"

namespace pipefit {

// By the flag that sets each, such as "--lr": "0.001".
using JobFacts = std::map<std::string, std::string>;

// The run's length counts only if the learning rate falls over it.
JobFacts facts_of(const Request& request, int64_t steps = 0);

// For a peak rate that may have changed since the start. Those of the groups follow it.
void set_rates(JobFacts& facts, const Job& job, double peak);

// Its size, and a checksum of examples that are spread evenly over it: all of them, if it is small.
std::string fingerprint(const Dataset& data);

struct ChangedFact {
  std::string name, before, after;
};

// Of those that both have.
std::vector<ChangedFact> changed_facts(const JobFacts& before, const JobFacts& after);

// Every rank calls this. Throws AgreedError, which names the first that differs from rank 0's.
void require_same_facts(World& world, const JobFacts& facts);

// Likewise. It is the first thing that ranks say, in every version.
void require_same_version(World& world);

}  // namespace pipefit
