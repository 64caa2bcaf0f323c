#pragma once

#include <sys/types.h>

#include <string>

namespace pipefit {

// A line that goes to stderr if this process ends, however suddenly, while this object lives. A
// child process holds it. If that cannot start, nothing is printed.
class LastWords {
 public:
  LastWords();
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

  void set(const std::string& line) const;  // It never waits.

 private:
  int socket_ = -1;
  pid_t child_ = -1;
};

}  // namespace pipefit
