#pragma once

#include <stdexcept>

namespace pipefit::v1 {

// The message says what went wrong, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// No plan fits. The message is the report, with its advice.
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

}  // namespace pipefit::v1
