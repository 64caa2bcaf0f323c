#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

#include "ir/units.h"

namespace pipefit {

// Around a call that nothing can interrupt: prints the message and ends the process, unless it is
// destroyed in time.
class Deadline {
 public:
  Deadline(Seconds limit, std::string message, int status = 1)
      : thread_([=, message = std::move(message)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<Seconds>(limit),
                                                 [] { return false; });
          if (stop.stop_requested()) return;
          std::fputs(message.c_str(), stderr);
          std::_Exit(status);
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace pipefit
