#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace pipefit {

// Calls work(first, end) on a few threads, for consecutive parts of [0, count) with at least
// `least` each. If several throw, the error is that of the first part, as it would be on one
// thread.
template <class Work>
void in_parallel(int64_t count, int64_t least, const Work& work) {
  constexpr int64_t kMostThreads = 4;
  const int64_t parts = std::clamp<int64_t>(
      std::min<int64_t>(count / least, std::thread::hardware_concurrency()), 1, kMostThreads);
  std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
  for (int64_t part = 1; part < parts; ++part) {
    others.push_back(std::async(
        std::launch::async, [&, part] { work(count * part / parts, count * (part + 1) / parts); }));
  }
  work(0, count / parts);
  for (std::future<void>& other : others) other.get();
}

}  // namespace pipefit
