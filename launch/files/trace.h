#pragma once

#include <string>
#include <vector>

#include "runtime/timed_work.h"
#include "runtime/transport/world.h"

namespace pipefit {

// One rank's part of a trace in Chrome's JSON format, which Perfetto opens. A rank is a process
// there, and a lane is a thread.
class Trace {
 public:
  // Every rank makes one together, which sets their clocks to zero.
  explicit Trace(World& world);

  void add_step(const Program& program, int64_t number, Seconds start, Seconds end,
                const std::vector<TimedWork>& work);

  // Every rank calls this together, and the first writes. Throws AgreedError.
  void write(const std::string& path);

 private:
  void add(int thread, std::string_view name, Seconds start, Seconds end, std::string_view args);
  void name(std::string_view what, int thread, std::string_view text);

  World& world_;
  Seconds origin_ = 0;
  std::string events_;  // Each starts with a comma.
};

}  // namespace pipefit
