#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <utility>

namespace pipefit {

// What a rank is doing, in words that follow "It was in". Any thread may ask.
class RankActivity {
 public:
  using Words = std::function<std::string()>;

  // Scopes nest, and the innermost speaks.
  class Scope {
   public:
    Scope(RankActivity& activity, Words words)
        : activity_(activity), outer_(activity.exchange(std::move(words))) {}
    Scope(RankActivity& activity, std::string text)
        : Scope(activity, [text = std::move(text)] { return text; }) {}
    ~Scope() { activity_.exchange(std::move(outer_)); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    RankActivity& activity_;
    Words outer_;
  };

  std::string text() const {
    const std::scoped_lock lock(mutex_);
    return words_ ? words_() : "start-up";
  }

  Words exchange(Words words) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(words_, std::move(words));
  }

 private:
  mutable std::mutex mutex_;
  Words words_;
};

}  // namespace pipefit
