#include "launch/session/crew.h"

#include <utility>

namespace pipefit {

Crew::Crew(int size) {
  for (int index = 0; index < size; ++index) {
    threads_.emplace_back([this, index](const std::stop_token& stop) { serve(stop, index); });
  }
}

std::vector<std::exception_ptr> Crew::run(const std::function<void(int)>& work) {
  std::unique_lock lock(mutex_);
  errors_.assign(threads_.size(), nullptr);
  work_ = &work;
  busy_ = threads_.size();
  ++round_;
  posted_.notify_all();
  finished_.wait(lock, [&] { return busy_ == 0; });
  return std::exchange(errors_, {});
}

void Crew::serve(const std::stop_token& stop, int index) {
  std::unique_lock lock(mutex_);
  for (int64_t done = 0; posted_.wait(lock, stop, [&] { return round_ > done; }); ++done) {
    lock.unlock();
    try {
      (*work_)(index);
    } catch (...) {
      errors_[index] = std::current_exception();
    }
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

}  // namespace pipefit
