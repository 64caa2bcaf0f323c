#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace pipefit {

// Threads that last from one piece of work to the next. A CUDA device and MPI each belong to the
// thread that opened them, and the callers of a session come from any thread.
class Crew {
 public:
  explicit Crew(int size);

  // Runs work(i) on thread i, and returns what each has thrown. One caller at a time.
  std::vector<std::exception_ptr> run(const std::function<void(int)>& work);

 private:
  void serve(const std::stop_token& stop, int index);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable finished_;
  const std::function<void(int)>* work_ = nullptr;
  int64_t round_ = 0;
  size_t busy_ = 0;
  std::vector<std::exception_ptr> errors_;
  std::vector<std::jthread> threads_;
};

}  // namespace pipefit
