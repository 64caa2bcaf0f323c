#pragma once

// Parts of the definitions of ops that work along one axis.

#include "ir/op.h"

namespace pipefit {

// The attribute {axis}, which must be an axis of the first input.
inline size_t named_axis(const Signature& s) {
  const auto axis = static_cast<size_t>(s.attributes.integer("axis"));
  require(axis < s.inputs[0].shape.size(), "the axis is out of range");
  return axis;
}

// Rules for Op::works_along.
inline bool along_named_axis(const Signature& s, InputAxis at) {
  return at.axis == s.attributes.integer("axis");
}

// The last axis of each of the first `Inputs` inputs. Any others have one element for each row.
template <size_t Inputs = Op::kMany>
bool along_rows(const Signature& s, InputAxis at) {
  return at.input < Inputs && at.axis + 1 == std::ssize(s.inputs[at.input].shape);
}

}  // namespace pipefit
