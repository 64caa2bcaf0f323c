#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/interpreter.h"

namespace pipefit {

// What one output of a call must hold.
struct Expectation {
  HostTensor values;  // Floats are float64. Other types must match exactly.

  // For each float element, the size of the numbers whose rounding reaches it: its own, and how far
  // it moves when the inputs are shaken. So a sum that cancels gets the room that it needs, and no
  // case has a tolerance of its own.
  std::vector<double> magnitudes;

  double half_error = 0;  // What rounding to halves may add, as a share of a magnitude.
};

// From the reference kernels in float64.
std::vector<Expectation> expectations_for(const HostCall& call);

// Puts outputs that an op leaves some freedom in into one form.
void normalise(const KernelSpec& spec, std::vector<HostTensor>& outputs);

// For an output that accumulates.
Expectation added_to(Expectation expectation, const HostTensor& start);

// Describes the first wrong element, if there is one.
std::optional<std::string> find_mismatch(const HostTensor& actual, const Expectation& expectation);

}  // namespace pipefit
