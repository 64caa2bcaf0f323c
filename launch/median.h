#pragma once

#include <algorithm>
#include <vector>

namespace pipefit {

// Of at least one number.
inline double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return (numbers[numbers.size() / 2] + numbers[(numbers.size() - 1) / 2]) / 2;
}

}  // namespace pipefit
