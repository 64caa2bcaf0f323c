#pragma once

#include <cstdint>

namespace pipefit {

// What float16's gradients are multiplied by, so that the small ones survive. It is a power of two,
// which costs no bits. Every rank keeps its own, and they stay equal because all see the same norm.
class LossScale {
 public:
  LossScale() = default;
  LossScale(double value, int64_t clean_steps) : value_(value), clean_steps_(clean_steps) {}

  double value() const { return value_; }
  int64_t clean_steps() const { return clean_steps_; }

  // After an overflow. False if it can go no lower, and so was not the cause.
  bool shrink() {
    if (value_ <= 1) return false;
    value_ /= 2;
    clean_steps_ = 0;
    return true;
  }

  void count_clean_step() {
    if (++clean_steps_ < kStepsToGrow || value_ >= kLargest) return;
    value_ *= 2;
    clean_steps_ = 0;
  }

 private:
  // The start and the pace are those of PyTorch's GradScaler.
  static constexpr int64_t kStepsToGrow = 2000;
  static constexpr double kLargest = 0x1p32;

  double value_ = 0x1p16;
  int64_t clean_steps_ = 0;
};

}  // namespace pipefit
