#include "runtime/data/order.h"

#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "ir/random.h"

namespace pipefit {
namespace {

constexpr int kRounds = 8;
constexpr int kLeastHalfBits = 4;  // Narrower networks mix badly.

// A Feistel network permutes the numbers of 2 * half bits. Following its cycle until that is back
// below `size` permutes [0, size), in under four passes on average for all but tiny sizes.
uint64_t permute(uint64_t index, uint64_t size, uint64_t key) {
  const int half = std::max(kLeastHalfBits, (static_cast<int>(std::bit_width(size - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t left = index >> half;
      const uint64_t right = index & mask;
      index = right << half | (left ^ (fold_key(fold_key(key, round), right) & mask));
    }
  } while (index >= size);
  return index;
}

}  // namespace

int64_t Order::steps_per_epoch() const {
  if (size < 1 || batch < 1) fail("cannot make batches of {} from {} examples", batch, size);
  return (size - 1) / batch + 1;
}

std::vector<int64_t> Order::examples(int64_t step) const {
  if (step < 1) fail("there is no step {}", step);
  const int64_t first = (step - 1) % steps_per_epoch() * batch;
  const uint64_t key = fold_key(fold_key(size, seed), epoch(step));

  std::vector<int64_t> chosen(std::min(batch, size - first));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    chosen[i] = shuffle ? static_cast<int64_t>(permute(first + i, size, key)) : first + i;
  }
  return chosen;
}

}  // namespace pipefit
